from cubespec.reasons import Reason


class BuildError(Exception):
    """The message is for whoever asked for the build."""

    reason: str = Reason.BUILD_FAILED
    step = ""  # Which one failed, in the E2B SDK's words.
    output = ""  # The end of what that step printed.


class PullError(BuildError):
    reason = Reason.IMAGE_PULL_BACK_OFF


class Interrupted(Exception):
    """No fault of the recipe, so the build begins anew."""


class MustWait(Exception):
    """Another build is making what this one needs. It gives up its place, and begins anew afterwards."""


class Superseded(Exception):
    """The build was called off, or given to another builder."""
