# Both nodes are full. Evicting the database alone would do, but its budget spares it: two batch jobs go.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: urgent
value: 1000
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: database
spec:
  minAvailable: 1
  selector:
    matchLabels: {app: database}
---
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
  allocatable: {cpu: 4, memory: 8Gi, pods: 110}
---
apiVersion: v1
kind: Pod
metadata:
  name: database
  labels: {app: database}
spec:
  nodeName: node-1
  containers:
    - {name: main, image: base, resources: {requests: {cpu: 4}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: batch-1
  labels: {app: batch}
spec:
  nodeName: node-2
  containers:
    - {name: main, image: base, resources: {requests: {cpu: 2}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: batch-2
  labels: {app: batch}
spec:
  nodeName: node-2
  containers:
    - {name: main, image: base, resources: {requests: {cpu: 2}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: hotfix
  labels: {app: hotfix}
spec:
  priorityClassName: urgent
  containers:
    - {name: main, image: base, resources: {requests: {cpu: 3}}}
