# Both nodes are new enough, and the one with the preferred disk wins.
apiVersion: v1
kind: Node
metadata:
  name: node-1
  labels: {generation: "5"}
---
apiVersion: v1
kind: Node
metadata:
  name: node-2
  labels: {generation: "4", disk: ssd}
---
apiVersion: v1
kind: Pod
metadata:
  name: choosy
spec:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: generation, operator: Gt, values: ["3"]}
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          preference:
            matchExpressions:
              - {key: disk, operator: In, values: [ssd]}
  containers:
    - name: main
      image: base
