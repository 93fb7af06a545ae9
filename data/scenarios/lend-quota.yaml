version: 1
name: lend quota
description: Let recsys lend all of its idle A100 quota, and let llm borrow one more H100 node.
steps:
- set_quota: {cluster_queue: recsys, flavor: a100, resource: nvidia.com/gpu, lending_limit: unlimited}
- set_quota: {cluster_queue: llm, flavor: h100, resource: nvidia.com/gpu, borrowing_limit: 24}
