# Change VERSION, apply it again, and watch `cubeweb rollout status deploy/web`. Two replicas stay ready.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: main
          image: base
          command: [sh, -c, 'echo $VERSION > index.html; exec python3 -m http.server 8000']
          env:
            - {name: VERSION, value: one}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /, port: http}
            periodSeconds: 1
            timeoutSeconds: 5
