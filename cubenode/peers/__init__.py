"""Carries connections between the sandboxes of a project, on one node or from node to node."""
