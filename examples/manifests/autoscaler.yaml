# A replica is busy for as long as it has the file `busy`. Make one with `cubeweb exec`, and watch
# `cubeweb get hpa`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: elastic
spec:
  selector:
    matchLabels: {app: elastic}
  template:
    metadata:
      labels: {app: elastic}
    spec:
      containers:
        - name: main
          image: base
          command: [bash, -c, 'while :; do [ -e busy ] || sleep 5; done']
          resources:
            requests: {cpu: 150m}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: elastic
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: elastic}
  minReplicas: 1
  maxReplicas: 2
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 75}
  behavior:
    scaleDown: {stabilizationWindowSeconds: 10}
