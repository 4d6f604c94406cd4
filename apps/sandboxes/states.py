"""The one state machine of a sandbox."""

from django.db import models


class State(models.TextChoices):
    PENDING = "Pending"  # It waits for a node.
    STARTING = "Starting"
    RUNNING = "Running"
    PAUSING = "Pausing"  # Its node is saving it, or removing its VM after that.
    PAUSED = "Paused"
    TERMINATING = "Terminating"  # Its node has yet to confirm that the VM is gone.
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    DELETED = "Deleted"


FINISHED = (State.SUCCEEDED, State.FAILED)
NEXT_STATES: dict[str, set[State]] = {
    State.PENDING: {State.STARTING, State.PAUSED, State.DELETED},
    State.STARTING: {State.RUNNING, State.PENDING, State.PAUSED, State.TERMINATING, *FINISHED},
    State.RUNNING: {State.PAUSING, State.TERMINATING, *FINISHED},
    State.PAUSING: {State.PAUSED, State.PENDING, State.RUNNING, State.TERMINATING, *FINISHED},
    State.PAUSED: {State.PENDING, State.DELETED},
    State.TERMINATING: {State.PENDING, State.DELETED, *FINISHED},
    State.SUCCEEDED: {State.DELETED},
    State.FAILED: {State.DELETED},
    State.DELETED: set(),
}

# Room on a node is held from the binding until the node confirms the teardown.
HOLDING_ROOM = (State.STARTING, State.RUNNING, State.PAUSING, State.TERMINATING)
