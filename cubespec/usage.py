"""The columns of a usage report."""

AMOUNTS = ("run_seconds", "cpu_requested", "cpu_used", "memory_requested", "memory_used")
GROUPS = ("day", "project", "user", "job")
LABEL = "label:"  # Before a label's key, as a group.
