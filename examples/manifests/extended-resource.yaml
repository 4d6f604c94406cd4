# node-2 offers one licence. `first` takes it, and `second` waits until `first` is deleted.
apiVersion: v1
kind: Node
metadata:
  name: node-2
spec:
  allocatableCap: {example.com/licence: 1}
---
apiVersion: v1
kind: Pod
metadata:
  name: first
spec:
  containers:
    - name: main
      image: base
      resources:
        limits: {example.com/licence: 1}
---
apiVersion: v1
kind: Pod
metadata:
  name: second
spec:
  containers:
    - name: main
      image: base
      resources:
        limits: {example.com/licence: 1}
