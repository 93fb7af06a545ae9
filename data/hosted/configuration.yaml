# Synthetic: made up for the examples. It describes no real cluster.
# The class `tiny` uses containerResourcePolicy, a proposal that no HyperShift release accepts.
apiVersion: scheduling.hypershift.openshift.io/v1alpha1
kind: ClusterSizingConfiguration
metadata: {name: cluster}
spec:
  concurrency: {limit: 5, slidingWindow: 10m}
  transitionDelay: {increase: 30s, decrease: 10m}
  sizes:
  - name: tiny
    criteria: {from: 0, to: 5}
    effects:
      containerResourcePolicy:
        defaultRequests: {cpu: 25m, memory: 192Mi}
        goMemoryLimitPercent: 80
        memoryLimitPercent: 150
        containers:
        - workload: kube-apiserver
          container: kube-apiserver
          requests: {cpu: 250m, memory: 1536Mi}
          goMaxProcs: 2
        - workload: etcd
          container: etcd
          requests: {cpu: 100m, memory: 512Mi}
  - name: small
    criteria: {from: 6, to: 30}
    effects:
      kasGoMemLimit: 3GiB
      resourceRequests:
      - {deploymentName: kube-apiserver, containerName: kube-apiserver, cpu: 500m, memory: 4Gi}
      - {deploymentName: etcd, containerName: etcd, cpu: 300m, memory: 1Gi}
  - name: medium
    criteria: {from: 31, to: 120}
    effects:
      kasGoMemLimit: 10GiB
      resourceRequests:
      - {deploymentName: kube-apiserver, containerName: kube-apiserver, cpu: '2', memory: 12Gi}
      - {deploymentName: etcd, containerName: etcd, cpu: '1', memory: 3Gi}
      - {deploymentName: kube-controller-manager, containerName: kube-controller-manager, cpu: 500m, memory: 2Gi}
  - name: large
    criteria: {from: 121}
    effects:
      kasGoMemLimit: 24GiB
      maximumRequestsInflight: 4000
      resourceRequests:
      - {deploymentName: kube-apiserver, containerName: kube-apiserver, cpu: '4', memory: 28Gi}
      - {deploymentName: etcd, containerName: etcd, cpu: '2', memory: 6Gi}
      - {deploymentName: kube-controller-manager, containerName: kube-controller-manager, cpu: '1', memory: 4Gi}
      - {deploymentName: kube-scheduler, containerName: kube-scheduler, cpu: 500m, memory: 2Gi}
