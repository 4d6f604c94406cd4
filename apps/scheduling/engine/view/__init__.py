"""The cluster as arrays with one entry per node, kept current one change at a time."""
