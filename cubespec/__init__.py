"""The vocabulary that the control plane, the nodes and the command line share. No Django."""
