version: 1
name: every step
description: A sample of version 1 of the format, for the cluster in ../forms. It must always load.
steps:
- apply: train.yaml
- exclude: [ephemeral-storage, hugepages-]
- exclude: {prefixes: rdma/, cluster_queues: [vision]}
- unexclude: hugepages-
- transform: {input: nvidia.com/gpu.shared, strategy: Replace, outputs: {nvidia.com/gpu: 250m}}
- remove_transformation: nvidia.com/gpu.shared
- map_device_classes: {name: dra-gpus, device_classes: gpu.nvidia.com}
- quota_check_strategy: BlockUndeclared
- feature_gates: {PartialAdmission: false}
- selector_precheck: false
- configure: {waitForPodsReady: {timeout: 10m}}
- set_quota: {cluster_queue: vision, flavor: h100, resource: nvidia.com/gpu, nominal: 16, lending_limit: unlimited}
- patch: {kind: ClusterQueue, name: speech, merge: {spec: {queueingStrategy: StrictFIFO}}}
- packing: pack
- add_nodes: {count: 2, like: h100-1, rack: r3}
- submit: {count: 2, queue: vision, gpus: 4, cpu: 8, memory: 64Gi, topology: rack}
- submit: {queue: vision/main, size_class: notebook, catalogue: size-classes-v1.yaml}
- submit: {count: 2, manifest: train.yaml}
- round_up: {cluster_queues: research}
- label_nodes: {rack: r3, labels: {pool: new}}
- taint_nodes: {selector: pool=new, taints: "trial=yes:PreferNoSchedule"}
- uncordon: h100-4
- cordon: {selector: {pool: new}, count: 1}
- drain: [l4-shared]
- fail: {rack: r1}
- remove_nodes: cpu-2
- repartition: {nodes: a100-mixed, profiles: {3g.40gb: 2}}
- finish: [{kind: Job, namespace: vision, name: finetune}]
- delete: [{kind: Job, namespace: research, name: too-wide}]
- requeue: {}
- wake
