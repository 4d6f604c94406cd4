# `urgent` takes the seat, and `batch` is paused. After `cubeweb delete po urgent` it goes on counting.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: urgent
value: 1000
---
apiVersion: v1
kind: Pod
metadata:
  name: urgent
spec:
  priorityClassName: urgent
  containers:
    - name: main
      image: base
      resources:
        limits: {example.com/seat: 1}
