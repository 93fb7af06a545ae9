# Synthetic: made up for the examples. It describes no real cluster.
apiVersion: v1
kind: Node
metadata:
  name: management-a1
  labels: {kubernetes.io/hostname: management-a1, topology.kubernetes.io/zone: zone-a}
status:
  allocatable: {cpu: 15500m, memory: 60Gi, pods: '250'}
---
apiVersion: v1
kind: Node
metadata:
  name: management-a2
  labels: {kubernetes.io/hostname: management-a2, topology.kubernetes.io/zone: zone-a}
status:
  allocatable: {cpu: 15500m, memory: 60Gi, pods: '250'}
---
apiVersion: v1
kind: Node
metadata:
  name: management-b1
  labels: {kubernetes.io/hostname: management-b1, topology.kubernetes.io/zone: zone-b}
status:
  allocatable: {cpu: 15500m, memory: 60Gi, pods: '250'}
---
apiVersion: v1
kind: Node
metadata:
  name: management-b2
  labels: {kubernetes.io/hostname: management-b2, topology.kubernetes.io/zone: zone-b}
status:
  allocatable: {cpu: 15500m, memory: 60Gi, pods: '250'}
---
apiVersion: v1
kind: Node
metadata:
  name: management-c1
  labels: {kubernetes.io/hostname: management-c1, topology.kubernetes.io/zone: zone-c}
status:
  allocatable: {cpu: 15500m, memory: 60Gi, pods: '250'}
---
apiVersion: v1
kind: Node
metadata:
  name: management-c2
  labels: {kubernetes.io/hostname: management-c2, topology.kubernetes.io/zone: zone-c}
status:
  allocatable: {cpu: 15500m, memory: 60Gi, pods: '250'}
