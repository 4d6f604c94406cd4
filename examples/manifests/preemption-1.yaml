# `batch` counts, on the cluster's only seat. Watch `cubeweb logs batch`, and apply preemption-2.yaml.
apiVersion: v1
kind: Node
metadata:
  name: node-1
spec:
  allocatableCap: {example.com/seat: 1}
---
apiVersion: v1
kind: Pod
metadata:
  name: batch
spec:
  containers:
    - name: main
      image: base
      command: [bash, -c, 'while ((++n)); do echo $n; sleep 1; done']
      resources:
        limits: {example.com/seat: 1}
