"""The one state machine of a sandbox."""

from enum import Enum, StrEnum, auto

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
    State.PENDING: {State.STARTING, State.PAUSED, State.FAILED, State.DELETED},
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
    State.PAUSED: {State.PENDING, State.FAILED, State.DELETED},  # It fails if its state is lost.
    State.TERMINATING: {State.PENDING, State.RESTARTING, State.DELETED, *FINISHED},
    State.SUCCEEDED: {State.PENDING, State.DELETED},  # A rollback revives it.
    State.FAILED: {State.PENDING, State.DELETED},
    State.DELETED: set(),
}

# Room on a node is held from the binding until the node confirms the teardown.
HOLDING_ROOM = (State.STARTING, State.RUNNING, State.RESTARTING, State.PAUSING, State.TERMINATING)
HAS_VM = (State.RUNNING, State.PAUSING, State.TERMINATING)


class PauseFor(StrEnum):
    """What a Pausing sandbox is saved for. Each is stored as the state that it has afterwards."""

    SNAPSHOT = State.RUNNING.value  # It keeps its place, and carries on.
    KEEPING = State.PAUSED.value  # It stays off the nodes until it is resumed.
    QUEUE = State.PENDING.value  # It waits for room again.


class Deadline(Enum):
    """What the time in a sandbox's `deadline` is for."""

    START = auto()  # Its node must have started it.
    SAVE = auto()  # Its node must have saved it.
    TEARDOWN = auto()  # Its node should have confirmed that its VM is gone.
    RESTART = auto()  # It starts again.
    AVOIDED_NODES = auto()  # It may try the nodes that failed it again.
    EVICTION_BACKOFF = auto()  # Its pause failed, and it may be evicted again.


DEADLINE_IN: dict[str, Deadline] = {
    State.PENDING: Deadline.AVOIDED_NODES,
    State.STARTING: Deadline.START,
    State.RUNNING: Deadline.EVICTION_BACKOFF,
    State.RESTARTING: Deadline.RESTART,
    State.PAUSING: Deadline.SAVE,
    State.TERMINATING: Deadline.TEARDOWN,
}
