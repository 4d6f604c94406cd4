# At most one replica on a node, so on two nodes the third waits.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: loner
spec:
  replicas: 3
  selector:
    matchLabels: {app: loner}
  template:
    metadata:
      labels: {app: loner}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: loner}
      containers:
        - name: main
          image: base
