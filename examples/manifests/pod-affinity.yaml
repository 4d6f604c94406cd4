# `worker` runs wherever `cache` does.
apiVersion: v1
kind: Pod
metadata:
  name: cache
  labels: {app: cache}
spec:
  nodeName: node-2
  containers:
    - name: main
      image: base
---
apiVersion: v1
kind: Pod
metadata:
  name: worker
spec:
  affinity:
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels: {app: cache}
  containers:
    - name: main
      image: base
