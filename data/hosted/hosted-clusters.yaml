# Synthetic: made up for the examples. It describes no real cluster.
apiVersion: hypershift.openshift.io/v1beta1
kind: HostedCluster
metadata: {name: inference, namespace: clusters}
---
apiVersion: hypershift.openshift.io/v1beta1
kind: NodePool
metadata: {name: inference-gpus, namespace: clusters}
spec: {clusterName: inference, replicas: 24}
---
apiVersion: hypershift.openshift.io/v1beta1
kind: HostedCluster
metadata: {name: sandbox, namespace: clusters}
---
apiVersion: hypershift.openshift.io/v1beta1
kind: NodePool
metadata: {name: sandbox-gpus, namespace: clusters}
spec: {clusterName: sandbox, replicas: 3}
---
apiVersion: hypershift.openshift.io/v1beta1
kind: HostedCluster
metadata: {name: training, namespace: clusters}
---
apiVersion: hypershift.openshift.io/v1beta1
kind: NodePool
metadata: {name: training-gpus, namespace: clusters}
spec: {clusterName: training, replicas: 96}
