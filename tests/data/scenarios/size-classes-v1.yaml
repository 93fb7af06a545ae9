version: 1
description: A sample of version 1 of the format. It must always load.
classes:
- name: notebook
  mig_profile: 1g.10gb
  cpu: 2
  memory: 16Gi
- name: finetune
  description: One node's worth
  gpus: 8
  resources: {rdma/ib: 1}
  container_resource_policy:
    defaultRequests: {cpu: 96, memory: 100Gi}
    memoryLimitPercent: 110
    goMemoryLimitPercent: 80
- name: pretrain
  pods: 4
  gpus: 8
  topology: rack
  node_selector: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
  tolerations:
  - {key: dedicated, operator: Exists}
- name: big-memory
  gpus: 2
  selector: device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('70Gi')) >= 0
