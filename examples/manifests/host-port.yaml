# A node has each port once, so the replicas go to different nodes.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: porter
spec:
  replicas: 2
  selector:
    matchLabels: {app: porter}
  template:
    metadata:
      labels: {app: porter}
    spec:
      containers:
        - name: main
          image: base
          ports:
            - {containerPort: 8000, hostPort: 18080}
