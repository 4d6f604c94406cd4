# A profile that fills one node before it uses another.
apiVersion: cubeweb/v1
kind: SchedulerProfile
metadata:
  name: tight
spec:
  description: Fills nodes by memory, and does not spread replicas.
  strategy: MostAllocated
  resources: {memory: 1}
  scores: {NodeResourcesFit: 100, NodeResourcesBalancedAllocation: 0, PodTopologySpread: 0, ImageLocality: 0}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: packed
spec:
  replicas: 3
  selector:
    matchLabels: {app: packed}
  template:
    metadata:
      labels: {app: packed}
    spec:
      schedulerName: tight
      containers:
        - name: main
          image: base
          resources:
            requests: {memory: 256Mi}
