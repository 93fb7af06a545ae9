# A job to try on the example cluster: two pods of four H100s each, in one block.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  namespace: vision
  labels:
    kueue.x-k8s.io/queue-name: main
    kueue.x-k8s.io/priority-class: normal
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-required-topology: example.com/topology-block
    spec:
      restartPolicy: Never
      nodeSelector:
        example.com/pool: h100
      containers:
      - name: main
        image: registry.example.com/vision/runner:3.2
        resources:
          requests: {cpu: "48", memory: 384Gi, nvidia.com/gpu: "4"}
          limits: {nvidia.com/gpu: "4"}
