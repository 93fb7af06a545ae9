# Synthetic: made up for the examples. It describes no real cluster.
# Four workloads stand for the forty of a real control plane. Requests are the defaults, before any class.
apiVersion: apps/v1
kind: Deployment
metadata: {name: kube-apiserver, namespace: clusters-inference}
spec:
  replicas: 3
  selector:
    matchLabels: {app: kube-apiserver}
  template:
    metadata:
      labels: {app: kube-apiserver}
    spec:
      containers:
      - name: kube-apiserver
        image: kube-apiserver
        resources:
          requests: {cpu: 400m, memory: 2Gi}
      - name: audit-logs
        image: audit-logs
        resources:
          requests: {cpu: 10m, memory: 32Mi}
      initContainers:
      - name: token-minter
        image: token-minter
        resources:
          requests: {cpu: 10m, memory: 32Mi}
        restartPolicy: Always
      - name: bootstrap
        image: bootstrap
        resources:
          requests: {cpu: 20m, memory: 64Mi}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchLabels: {app: kube-apiserver}
            topologyKey: topology.kubernetes.io/zone
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: etcd, namespace: clusters-inference}
spec:
  replicas: 3
  selector:
    matchLabels: {app: etcd}
  template:
    metadata:
      labels: {app: etcd}
    spec:
      containers:
      - name: etcd
        image: etcd
        resources:
          requests: {cpu: 250m, memory: 768Mi}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchLabels: {app: etcd}
            topologyKey: topology.kubernetes.io/zone
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: kube-controller-manager, namespace: clusters-inference}
spec:
  replicas: 2
  selector:
    matchLabels: {app: kube-controller-manager}
  template:
    metadata:
      labels: {app: kube-controller-manager}
    spec:
      containers:
      - name: kube-controller-manager
        image: kube-controller-manager
        resources:
          requests: {cpu: 100m, memory: 512Mi}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchLabels: {app: kube-controller-manager}
            topologyKey: topology.kubernetes.io/zone
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: kube-scheduler, namespace: clusters-inference}
spec:
  replicas: 2
  selector:
    matchLabels: {app: kube-scheduler}
  template:
    metadata:
      labels: {app: kube-scheduler}
    spec:
      containers:
      - name: kube-scheduler
        image: kube-scheduler
        resources:
          requests: {cpu: 50m, memory: 128Mi}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchLabels: {app: kube-scheduler}
            topologyKey: topology.kubernetes.io/zone
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: kube-apiserver, namespace: clusters-sandbox}
spec:
  replicas: 3
  selector:
    matchLabels: {app: kube-apiserver}
  template:
    metadata:
      labels: {app: kube-apiserver}
    spec:
      containers:
      - name: kube-apiserver
        image: kube-apiserver
        resources:
          requests: {cpu: 400m, memory: 2Gi}
      - name: audit-logs
        image: audit-logs
        resources:
          requests: {cpu: 10m, memory: 32Mi}
      initContainers:
      - name: token-minter
        image: token-minter
        resources:
          requests: {cpu: 10m, memory: 32Mi}
        restartPolicy: Always
      - name: bootstrap
        image: bootstrap
        resources:
          requests: {cpu: 20m, memory: 64Mi}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchLabels: {app: kube-apiserver}
            topologyKey: topology.kubernetes.io/zone
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: etcd, namespace: clusters-sandbox}
spec:
  replicas: 3
  selector:
    matchLabels: {app: etcd}
  template:
    metadata:
      labels: {app: etcd}
    spec:
      containers:
      - name: etcd
        image: etcd
        resources:
          requests: {cpu: 250m, memory: 768Mi}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchLabels: {app: etcd}
            topologyKey: topology.kubernetes.io/zone
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: kube-controller-manager, namespace: clusters-sandbox}
spec:
  replicas: 2
  selector:
    matchLabels: {app: kube-controller-manager}
  template:
    metadata:
      labels: {app: kube-controller-manager}
    spec:
      containers:
      - name: kube-controller-manager
        image: kube-controller-manager
        resources:
          requests: {cpu: 100m, memory: 512Mi}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchLabels: {app: kube-controller-manager}
            topologyKey: topology.kubernetes.io/zone
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: kube-scheduler, namespace: clusters-sandbox}
spec:
  replicas: 2
  selector:
    matchLabels: {app: kube-scheduler}
  template:
    metadata:
      labels: {app: kube-scheduler}
    spec:
      containers:
      - name: kube-scheduler
        image: kube-scheduler
        resources:
          requests: {cpu: 50m, memory: 128Mi}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchLabels: {app: kube-scheduler}
            topologyKey: topology.kubernetes.io/zone
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: kube-apiserver, namespace: clusters-training}
spec:
  replicas: 3
  selector:
    matchLabels: {app: kube-apiserver}
  template:
    metadata:
      labels: {app: kube-apiserver}
    spec:
      containers:
      - name: kube-apiserver
        image: kube-apiserver
        resources:
          requests: {cpu: 400m, memory: 2Gi}
      - name: audit-logs
        image: audit-logs
        resources:
          requests: {cpu: 10m, memory: 32Mi}
      initContainers:
      - name: token-minter
        image: token-minter
        resources:
          requests: {cpu: 10m, memory: 32Mi}
        restartPolicy: Always
      - name: bootstrap
        image: bootstrap
        resources:
          requests: {cpu: 20m, memory: 64Mi}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchLabels: {app: kube-apiserver}
            topologyKey: topology.kubernetes.io/zone
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: etcd, namespace: clusters-training}
spec:
  replicas: 3
  selector:
    matchLabels: {app: etcd}
  template:
    metadata:
      labels: {app: etcd}
    spec:
      containers:
      - name: etcd
        image: etcd
        resources:
          requests: {cpu: 250m, memory: 768Mi}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchLabels: {app: etcd}
            topologyKey: topology.kubernetes.io/zone
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: kube-controller-manager, namespace: clusters-training}
spec:
  replicas: 2
  selector:
    matchLabels: {app: kube-controller-manager}
  template:
    metadata:
      labels: {app: kube-controller-manager}
    spec:
      containers:
      - name: kube-controller-manager
        image: kube-controller-manager
        resources:
          requests: {cpu: 100m, memory: 512Mi}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchLabels: {app: kube-controller-manager}
            topologyKey: topology.kubernetes.io/zone
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: kube-scheduler, namespace: clusters-training}
spec:
  replicas: 2
  selector:
    matchLabels: {app: kube-scheduler}
  template:
    metadata:
      labels: {app: kube-scheduler}
    spec:
      containers:
      - name: kube-scheduler
        image: kube-scheduler
        resources:
          requests: {cpu: 50m, memory: 128Mi}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchLabels: {app: kube-scheduler}
            topologyKey: topology.kubernetes.io/zone
