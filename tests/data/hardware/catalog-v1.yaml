# A made-up GPU.
apiVersion: planner/v1
kind: GpuCatalog
metadata: {name: ours}
geometries:
  halves:
    computeSlices: 2
    memorySlices: 2
    shapes:
      1g: {compute: 1, size: 1, starts: [0, 1], max: 2}
      2g: {compute: 2, size: 2, starts: [0], max: 1}
models:
  - id: x1-32gb
    name: X1 32GB
    memoryGb: 32
    geometry: halves
    products: {"0x000010DE": [Example X1]}
    profiles:
      1g.16gb: {shape: 1g, memoryMib: 16000}
      2g.32gb: {shape: 2g}
