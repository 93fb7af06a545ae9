version: 1
name: add a rack
description: Four more H100 nodes in the west block, with their quota given to llm.
steps:
- add_nodes: {count: 4, like: h100-r4-1, block: west, rack: r12, name: h100-r12}
- set_quota: {cluster_queue: llm, flavor: h100, resource: nvidia.com/gpu, nominal: 112}
- set_quota: {cluster_queue: llm, flavor: h100, resource: cpu, nominal: 1512}
- set_quota: {cluster_queue: llm, flavor: h100, resource: memory, nominal: 26880Gi}
