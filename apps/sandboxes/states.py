"""The one state machine of a sandbox."""

from django.db import models


class State(models.TextChoices):
    PENDING = "Pending"  # It waits for a node.
    STARTING = "Starting"
    RUNNING = "Running"
    RESTARTING = "Restarting"  # It ended, and waits on its node to start again.
    PAUSING = "Pausing"  # Its node is saving it, or removing its VM after that.
    PAUSED = "Paused"
    TERMINATING = "Terminating"  # Its node has yet to confirm that the VM is gone.
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    DELETED = "Deleted"


FINISHED = (State.SUCCEEDED, State.FAILED)
NEXT_STATES: dict[str, set[State]] = {
    State.PENDING: {State.STARTING, State.PAUSED, State.DELETED},
    State.STARTING: {
        State.RUNNING,
        State.PENDING,
        State.PAUSED,
        State.RESTARTING,
        State.TERMINATING,
        *FINISHED,
    },
    State.RUNNING: {State.PENDING, State.RESTARTING, State.PAUSING, State.TERMINATING, *FINISHED},
    State.RESTARTING: {State.STARTING, State.PENDING, State.TERMINATING},
    State.PAUSING: {
        State.PAUSED,
        State.PENDING,
        State.RUNNING,
        State.RESTARTING,
        State.TERMINATING,
        *FINISHED,
    },
    State.PAUSED: {State.PENDING, State.DELETED},
    State.TERMINATING: {State.PENDING, State.RESTARTING, State.DELETED, *FINISHED},
    State.SUCCEEDED: {State.PENDING, State.DELETED},  # A rollback revives it.
    State.FAILED: {State.PENDING, State.DELETED},
    State.DELETED: set(),
}

# Room on a node is held from the binding until the node confirms the teardown.
HOLDING_ROOM = (State.STARTING, State.RUNNING, State.RESTARTING, State.PAUSING, State.TERMINATING)
