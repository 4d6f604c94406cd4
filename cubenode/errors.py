class NodeError(Exception):
    """Something on this machine failed, and the message tells a person what."""


class Unable(NodeError):
    """No fault of the sandbox: another node, or a later try, may take it."""
