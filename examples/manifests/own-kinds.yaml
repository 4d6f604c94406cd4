# Our own kinds say what a Pod cannot: a template, a user by name, a snapshot to start from.
apiVersion: cubeweb/v1
kind: Template
metadata:
  name: agent
spec:
  description: The base image, with the team's defaults.
  env: {TZ: UTC}
  workdir: /tmp
---
apiVersion: cubeweb/v1
kind: Sandbox
metadata:
  name: scratch
spec:
  template: agent
  user: root
  lifetime: 3600
  onEviction: Terminate
