# The first replica binds the volume to its node, which draws the second. Both write to /data.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: shared
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Mi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: writer
spec:
  replicas: 2
  selector:
    matchLabels: {app: writer}
  template:
    metadata:
      labels: {app: writer}
    spec:
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: shared}
      containers:
        - name: main
          image: base
          command: [sh, -c, 'touch /data/$(hostname); exec sleep infinity']
          volumeMounts:
            - {name: data, mountPath: /data}
