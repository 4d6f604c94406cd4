"""Why a sandbox is in its state, and what its events are about."""

from enum import StrEnum


class Reason(StrEnum):
    """The values are public, and stored. A newer node may report one that is not here."""

    NONE = ""

    # Why it waits for a node.
    UNSCHEDULABLE = "Unschedulable"
    PREEMPTING = "Preempting"
    THROTTLED = "Throttled"
    CPU_SATURATED = "CpuSaturated"
    OUTSIDE_SCHEDULER = "OutsideScheduler"
    BUILDING_TEMPLATE = "BuildingTemplate"
    BUILD_FAILED = "BuildFailed"
    IMAGE_PULL_BACK_OFF = "ImagePullBackOff"
    MISSING_CONFIGURATION = "CreateContainerConfigError"  # As Kubernetes calls it.
    RESUMING = "Resuming"
    WAITING_FOR_GANG = "WaitingForGang"

    # Its way to running.
    CREATED = "Created"
    SCHEDULED = "Scheduled"
    EVICTED = "Evicted"
    REFUSED = "Refused"
    START_FAILED = "StartFailed"
    START_OVERDUE = "StartOverdue"
    STARTED = "Started"
    RESUMED = "Resumed"
    BOOTED_FROM_DISK = "BootedFromDisk"
    RESUME_FAILED = "ResumeFailed"
    READY = "Ready"
    NOT_READY = "NotReady"

    # Why it is paused, or taken off its node.
    PAUSED = "Paused"
    SNAPSHOTTING = "Snapshotting"
    IDLE = "Idle"
    BUSY = "Busy"  # It was to sleep, and was used just then.
    SAVED = "Saved"
    STORED = "Stored"
    CHECKPOINT_FAILED = "CheckpointFailed"
    PAUSE_FAILED = "PauseFailed"
    CONTROL_PLANE_AWAY = "ControlPlaneAway"
    PREEMPTED = "Preempted"
    RECLAIMED = "Reclaimed"  # It had borrowed its room from another project.
    TIME_SLICE_ENDED = "TimeSliceEnded"
    MOVED = "Moved"
    WITH_ITS_GANG = "WithItsGang"
    SUSPENDED = "Suspended"
    TAINTED = "Tainted"
    DRAINED = "Drained"
    NODE_PRESSURE = "NodePressure"
    CLUSTER_STOPPED = "ClusterStopped"

    # Why it starts again.
    ROLLED_BACK = "RolledBack"
    FROM_CHECKPOINT = "FromCheckpoint"
    IMAGE_CHANGED = "ImageChanged"
    CRASH_LOOP_BACK_OFF = "CrashLoopBackOff"
    RESTARTED = "Restarted"

    # How its node saw it end.
    COMPLETED = "Completed"
    ERROR = "Error"
    OOM_KILLED = "OOMKilled"
    CANNOT_RUN = "CannotRun"
    UNHEALTHY = "Unhealthy"
    VM_STOPPED = "VMStopped"
    NODE_ERROR = "NodeError"
    NODE_RESTARTED = "NodeRestarted"
    NODE_SHUTDOWN = "NodeShutdown"
    NODE_LOST = "NodeLost"
    RESTORED = "Restored"  # Its cluster was, from a backup.
    STATE_LOST = "StateLost"
    DEADLINE_EXCEEDED = "DeadlineExceeded"
    JOB_ENDED = "JobEnded"

    # Why it is deleted.
    DELETED = "Deleted"
    EXPIRED = "Expired"
    QUEUE_TIMEOUT = "QueueTimeout"
    ABANDONED = "Abandoned"
    PRUNED = "Pruned"
    REPLACED = "Replaced"
    SCALED_DOWN = "ScaledDown"
    OUTDATED = "Outdated"
    OWNER_DELETED = "OwnerDeleted"

    # Other events.
    OUTPUTS_SAVED = "OutputsSaved"
    OUTPUT_INCOMPLETE = "OutputIncomplete"
    EXTENDED = "Extended"
    DRAIN_BLOCKED = "DrainBlocked"
    RELEASED = "Released"
    STOPPED = "Stopped"
    TEARDOWN_OVERDUE = "TeardownOverdue"
    FORCED = "Forced"


# A node has room for such a sandbox, and will start it soon.
ONLY_DELAYED = (Reason.THROTTLED, Reason.CPU_SATURATED)
# The scheduler took its room for another sandbox.
MADE_ROOM = (
    Reason.PREEMPTED,
    Reason.RECLAIMED,
    Reason.TIME_SLICE_ENDED,
    Reason.MOVED,
    Reason.WITH_ITS_GANG,
)


class Fate(StrEnum):
    """What becomes of a sandbox that must leave its node, or whose node is lost."""

    RESUMES = "Resumes"  # It is queued with all that it has.
    FROM_CHECKPOINT = "FromCheckpoint"
    RESTARTS = "Restarts"  # It is queued, and starts anew.
    REPLACED = "Replaced"  # It ends, and its owner makes another.
    TERMINATED = "Terminated"
    LOST = "Lost"
    STAYS = "Stays"
