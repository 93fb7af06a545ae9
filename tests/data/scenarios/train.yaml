apiVersion: batch/v1
kind: Job
metadata:
  name: train
  namespace: vision
  labels:
    kueue.x-k8s.io/queue-name: main
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: registry.example.com/trainer:1
        env:
        - {name: EPOCHS, value: "3"}
        resources:
          requests: {cpu: 4, ephemeral-storage: 10Gi}
          limits: {nvidia.com/gpu: 1}
