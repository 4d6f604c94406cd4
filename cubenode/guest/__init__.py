"""The agent that is process 1 in every guest. Standard library only; it brings its own Python."""
