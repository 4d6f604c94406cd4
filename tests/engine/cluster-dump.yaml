# Written in the shape of `kubectl get nodes,deployments,replicasets,pods,services -A -o yaml`.
apiVersion: v1
items:
- apiVersion: v1
  kind: Node
  metadata:
    annotations:
      node.alpha.kubernetes.io/ttl: "0"
    creationTimestamp: "2025-01-01T00:00:00Z"
    labels:
      kubernetes.io/hostname: worker-1
      node-role.kubernetes.io/worker: ""
    managedFields:
    - fieldsV1:
        f:metadata:
          .: {}
          k:{"type":"Ready"}: {}
      manager: kubelet
    name: worker-1
    resourceVersion: "812"
  spec:
    podCIDR: 10.244.0.0/24
  status:
    allocatable:
      attachable-volumes-aws-ebs: "25"
      cpu: 1930m
      ephemeral-storage: "18242267924"
      hugepages-2Mi: "0"
      memory: 7244720Ki
      pods: "29"
    conditions:
    - status: "False"
      type: MemoryPressure
    - status: "True"
      type: Ready
    images:
    - names: null
      sizeBytes: 311286
    nodeInfo:
      architecture: amd64
- apiVersion: v1
  kind: Node
  metadata:
    name: worker-2
  spec:
    taints:
    - effect: NoExecute
      key: node.kubernetes.io/unreachable
      timeAdded: "2025-01-02T00:00:00Z"
  status:
    capacity:
      cpu: "8"
      memory: 32Gi
    conditions:
    - status: Unknown
      type: Ready
- apiVersion: apps/v1
  kind: Deployment
  metadata:
    name: web
    namespace: shop
  spec: &replicated
    replicas: 2
    selector:
      matchLabels:
        app: web
    template:
      metadata:
        creationTimestamp: null
        labels:
          app: web
      spec: &pod
        containers:
        - image: web:1.10
          name: web
          ports:
          - containerPort: 80
            protocol: TCP
          resources:
            requests:
              cpu: 900m
              memory: 1288490188800m
        securityContext: {}
        tolerations:
        - effect: NoExecute
          key: node.kubernetes.io/unreachable
          operator: Exists
          tolerationSeconds: 300
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata:
    name: web-5d9c7b
    namespace: shop
    ownerReferences:
    - controller: true
      kind: Deployment
      name: web
  spec: *replicated
- apiVersion: v1
  kind: Pod
  metadata:
    generateName: web-5d9c7b-
    labels:
      app: web
      pod-template-hash: 5d9c7b
    name: web-5d9c7b-x2x4q
    namespace: shop
    ownerReferences:
    - controller: true
      kind: ReplicaSet
      name: web-5d9c7b
  spec:
    <<: *pod
    nodeName: worker-1
    priority: 500
    priorityClassName: not-in-this-dump
  status:
    phase: Running
    startTime: "2025-01-01T00:05:00Z"
- apiVersion: v1
  kind: Pod
  metadata:
    name: migrate-8kq2d
    namespace: shop
  spec:
    <<: *pod
    nodeName: worker-1
  status:
    phase: Succeeded
- apiVersion: v1
  kind: Service
  metadata:
    name: web
    namespace: shop
kind: List
metadata:
  resourceVersion: ""
