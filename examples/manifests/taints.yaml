# node-2 is kept for one team: the taint keeps others off it, and the selector brings the team to it.
apiVersion: v1
kind: Node
metadata:
  name: node-2
  labels: {team: research}
spec:
  taints:
    - {key: team, value: research, effect: NoSchedule}
---
apiVersion: v1
kind: Pod
metadata:
  name: insider
spec:
  nodeSelector: {team: research}
  tolerations:
    - {key: team, value: research, effect: NoSchedule}
  containers:
    - name: main
      image: base
---
apiVersion: v1
kind: Pod
metadata:
  name: outsider
spec:
  containers:
    - name: main
      image: base
