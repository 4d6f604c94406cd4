"""What becomes of a sandbox that leaves its node. The actions and their previews both ask here."""

from apps.sandboxes.actions import restarts
from apps.sandboxes.models import Eviction, Sandbox
from apps.sandboxes.states import State
from cubespec.reasons import Fate

ENDINGS = (Fate.REPLACED, Fate.TERMINATED, Fate.LOST)


def at_eviction(sandbox: Sandbox) -> Fate:
    has_run = sandbox.state == State.RUNNING or sandbox.is_being_snapshotted
    if not has_run or sandbox.on_eviction != Eviction.TERMINATE:
        return Fate.RESUMES
    return Fate.REPLACED if sandbox.owner else Fate.TERMINATED


def at_loss(sandbox: Sandbox) -> Fate:
    if sandbox.state not in (State.RUNNING, State.PAUSING) or sandbox.is_saved:
        return Fate.RESUMES
    if sandbox.checkpoint:
        return Fate.FROM_CHECKPOINT
    if not sandbox.policy.restarts_after_node_loss:
        return Fate.REPLACED
    return Fate.RESTARTS if restarts.is_wanted(sandbox, succeeded=False) else Fate.LOST
