class NodeError(Exception):
    """Something on this machine failed, and the message tells a person what."""
