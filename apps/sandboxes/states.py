"""The one state machine of a sandbox."""

from django.db import models


class State(models.TextChoices):
    PENDING = "Pending"  # It waits for a node.
    STARTING = "Starting"
    RUNNING = "Running"
    TERMINATING = "Terminating"  # Its node has yet to confirm that the VM is gone.
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    DELETED = "Deleted"


NEXT_STATES: dict[str, set[State]] = {
    State.PENDING: {State.STARTING, State.DELETED},
    State.STARTING: {State.RUNNING, State.PENDING, State.TERMINATING, State.SUCCEEDED, State.FAILED},
    State.RUNNING: {State.TERMINATING, State.SUCCEEDED, State.FAILED},
    State.TERMINATING: {State.PENDING, State.FAILED, State.DELETED},
    State.SUCCEEDED: {State.DELETED},
    State.FAILED: {State.DELETED},
    State.DELETED: set(),
}

# Room on a node is held from the binding until the node confirms the teardown.
HOLDING_ROOM = (State.STARTING, State.RUNNING, State.TERMINATING)
FINISHED = (State.SUCCEEDED, State.FAILED)
