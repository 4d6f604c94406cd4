class CommandError(Exception):
    """Ends the command with this message on standard error, and status 1."""
