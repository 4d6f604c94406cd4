"""A node's calls to the control plane, and the gateway through which that reaches its sandboxes."""
