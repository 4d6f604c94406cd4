class BuildError(Exception):
    """The message is for whoever asked for the build."""

    reason = "BuildFailed"
    step = ""  # Which one failed, in the E2B SDK's words.
    output = ""  # The end of what that step printed.


class PullError(BuildError):
    reason = "ImagePullBackOff"


class Interrupted(Exception):
    """No fault of the recipe, so the build begins anew."""


class MustWait(Exception):
    """Another build is making what this one needs. It gives up its place, and begins anew afterwards."""


class Superseded(Exception):
    """The build was called off, or given to another builder."""
