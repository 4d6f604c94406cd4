# Two teams, and two small nodes, which hold 12 tasks of 256Mi.
apiVersion: v1
kind: Namespace
metadata: {name: research}
---
apiVersion: v1
kind: Namespace
metadata: {name: product}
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
