# Three replicas that refuse to share a node, two workers and a tainted node: the third waits.
apiVersion: v1
kind: Node
metadata:
  name: node-1
status:
  allocatable: {cpu: 4, memory: 8Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: node-2
status:
  allocatable: {cpu: 2, memory: 4Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: node-gpu
spec:
  taints:
    - {key: gpu, value: "true", effect: NoSchedule}
status:
  allocatable: {cpu: 8, memory: 32Gi, pods: 110}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 3
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: web}
      containers:
        - name: web
          image: base
          resources:
            requests: {cpu: 500m, memory: 512Mi}
