version: 1
name: big gang
description: An urgent 32-GPU job that needs a whole rack. Who is preempted for it?
steps:
- submit: {queue: llm, name: urgent, priority: high, pods: 4, gpus: 8, cpu: 96, memory: 768Gi, topology: rack}
