"""Every write to deployments and autoscalers.

requests.py holds what people ask for, replicas.py the controller, and autoscaling.py the autoscaler. They
change a deployment only through changes.py.
"""
