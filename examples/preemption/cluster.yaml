# Two teams, and three small nodes. node-3 is for analytics alone.
apiVersion: v1
kind: Namespace
metadata: {name: analytics}
---
apiVersion: v1
kind: Namespace
metadata: {name: agents}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: batch}
value: 10
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: interactive}
value: 1000
---
apiVersion: v1
kind: Node
metadata: {name: node-1}
spec:
  allocatableCap: {memory: 1536Mi}
---
apiVersion: v1
kind: Node
metadata: {name: node-2}
spec:
  allocatableCap: {memory: 1536Mi}
---
apiVersion: v1
kind: Node
metadata: {name: node-3}
spec:
  allocatableCap: {memory: 1536Mi}
  taints:
    - {key: dedicated, value: analytics, effect: NoSchedule}
