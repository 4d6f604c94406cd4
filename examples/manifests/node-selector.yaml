# `selected` goes to the node with the label, and `pinned` to the node that it names.
apiVersion: v1
kind: Node
metadata:
  name: node-2
  labels: {disk: ssd}
---
apiVersion: v1
kind: Pod
metadata:
  name: selected
spec:
  nodeSelector: {disk: ssd}
  containers:
    - name: main
      image: base
---
apiVersion: v1
kind: Pod
metadata:
  name: pinned
spec:
  nodeName: node-1
  containers:
    - name: main
      image: base
