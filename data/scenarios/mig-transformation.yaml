version: 1
name: MIG transformation
description: >-
  Charge MIG instances in slices, from one quota, instead of by profile. More is admitted, but only the jobs whose
  profile has a free instance can run.
steps:
- set_quota: {cluster_queue: serving, flavor: a100-mig, resource: example.com/mig-slices, nominal: 70}
- set_quota: {cluster_queue: notebooks, flavor: a100-mig, resource: example.com/mig-slices, nominal: 74}
- transform: {input: nvidia.com/mig-1g.10gb, strategy: Replace, outputs: {example.com/mig-slices: 1}}
- transform: {input: nvidia.com/mig-2g.20gb, strategy: Replace, outputs: {example.com/mig-slices: 2}}
- transform: {input: nvidia.com/mig-3g.40gb, strategy: Replace, outputs: {example.com/mig-slices: 3}}
- requeue: {workloads: [serving/captions, serving/ocr, serving/translate]}
- requeue: notebooks
