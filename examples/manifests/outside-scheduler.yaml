# No profile has this name, so it waits for a binding:
#   curl -H "Authorization: Bearer $CUBEWEB_TOKEN" $CUBEWEB_URL/api/v1/sandboxes/custom/binding/ -d '{"node": "node-1"}'
apiVersion: v1
kind: Pod
metadata:
  name: custom
spec:
  schedulerName: my-scheduler
  containers:
    - name: main
      image: base
