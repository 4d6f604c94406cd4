# The cheapest node is another tenant's, so the job goes to the next cheapest.
apiVersion: cubeweb/v1
kind: SchedulerProfile
metadata:
  name: thrifty
spec:
  filters: [OneTenantPerNode]
  scores: {CheapestNode: 5}
---
apiVersion: v1
kind: Node
metadata:
  name: spot
  labels: {example.com/cents-per-hour: "4"}
status:
  allocatable: {cpu: 4, memory: 8Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: reserved
  labels: {example.com/cents-per-hour: "10"}
status:
  allocatable: {cpu: 4, memory: 8Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: on-demand
  labels: {example.com/cents-per-hour: "20"}
status:
  allocatable: {cpu: 16, memory: 32Gi, pods: 110}
---
apiVersion: v1
kind: Pod
metadata: {name: theirs, namespace: another-team}
spec:
  nodeName: spot
  containers: [{name: main, image: base}]
---
apiVersion: v1
kind: Pod
metadata: {name: job}
spec:
  schedulerName: thrifty
  containers:
    - {name: main, image: base, resources: {requests: {cpu: 1, memory: 1Gi}}}
