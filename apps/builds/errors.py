class BuildError(Exception):
    """The message is for whoever asked for the build."""

    reason = "BuildFailed"


class PullError(BuildError):
    reason = "ImagePullBackOff"


class Interrupted(Exception):
    """No fault of the recipe, so the build begins anew."""


class Superseded(Exception):
    """The build was called off, or given to another builder."""
