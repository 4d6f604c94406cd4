# Requests are set aside on a node, and limits size the VM. No node has room for `too-big`:
# `cubeweb describe po too-big` says why it waits.
apiVersion: v1
kind: Pod
metadata:
  name: sized
spec:
  containers:
    - name: main
      image: base
      resources:
        requests: {cpu: 100m, memory: 128Mi}
        limits: {cpu: 1, memory: 512Mi}
---
apiVersion: v1
kind: Node
metadata:
  name: node-1
status:
  allocatable: {memory: 1Gi}
---
apiVersion: v1
kind: Node
metadata:
  name: node-2
status:
  allocatable: {memory: 1Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: too-big
spec:
  containers:
    - name: main
      image: base
      resources:
        requests: {memory: 2Gi}
