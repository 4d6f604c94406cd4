"""A node's way out of its network namespace: a process of its own, which stays in the machine's."""
