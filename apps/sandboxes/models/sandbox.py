from datetime import UTC, datetime
from typing import Any

from django.db import models
from django.db.models import Q
from django.utils import timezone

from apps.accounts.models import Project
from apps.common.deletion import protect_unless
from apps.nodes.models import Node
from apps.sandboxes.models.blob import Blob
from apps.sandboxes.models.names import new_sandbox_id
from apps.sandboxes.models.priority_class import PriorityClass
from apps.sandboxes.models.template import Template, TemplateVersion
from apps.sandboxes.models.volume import Volume
from apps.sandboxes.owners import OwnerPolicy, policy_of
from apps.sandboxes.saved import Saved
from apps.sandboxes.states import DEADLINE_IN, FINISHED, HOLDING_ROOM, Deadline, PauseFor, State
from cubespec.messages import Consumption
from cubespec.profiles import DEFAULT_PROFILE
from cubespec.qos import QoS

IN_EVICTION_BACKOFF = Q(state=State.RUNNING, deadline__isnull=False)
# A fork may be paused before its first start.
HAS_RUN = (Q(started_at__isnull=False) | Q(state=State.PAUSED)) & ~Q(state=State.DELETED)
# It is off its node, or on its way off or back, only because it was idle. Its callers do not notice that.
AWAY_FOR_IDLENESS = Q(idle_since__isnull=False) & ~Q(state=State.RUNNING)
BEING_DELETED = Q(state=State.TERMINATING, state_after_teardown=State.DELETED)


def protect_while_holding_room(*arguments: Any) -> None:
    protect_unless(~Q(state__in=HOLDING_ROOM), models.SET_NULL, *arguments)


def protect_until_deleted(*arguments: Any) -> None:
    protect_unless(Q(state=State.DELETED), models.CASCADE, *arguments)


class Eviction(models.TextChoices):
    PAUSE = "Pause"
    TERMINATE = "Terminate"


class Expiry(models.TextChoices):
    DELETE = "Delete"
    PAUSE = "Pause"


class OnIdle(models.TextChoices):
    YIELD = "Yield"
    PAUSE = "Pause"
    IGNORE = "Ignore"


class RestartPolicy(models.TextChoices):
    ALWAYS = "Always"
    ON_FAILURE = "OnFailure", "OnFailure"
    NEVER = "Never"


class Sandbox(models.Model):
    """A deleted one stays as a row, for its events and its idempotency key, until it is pruned."""

    id = models.CharField(primary_key=True, max_length=20, default=new_sandbox_id, editable=False)
    project = models.ForeignKey(Project, protect_until_deleted, related_name="sandboxes", db_index=False)
    name = models.CharField(max_length=253)
    labels = models.JSONField(default=dict)
    annotations = models.JSONField(default=dict)
    owner = models.CharField(max_length=300, blank=True, help_text="Of a replica, such as `Deployment/web`.")
    request = models.JSONField(default=dict, help_text="What was asked for, without any default.")
    created_by = models.CharField(max_length=300)
    username = models.CharField(max_length=150, blank=True, help_text="Who made it, or made its owner.")
    idempotency_key = models.CharField(max_length=255, blank=True)
    request_digest = models.CharField(max_length=64, blank=True)

    # What was asked for, with the template's defaults filled in.
    template = models.ForeignKey(Template, protect_until_deleted, related_name="sandboxes")
    template_version = models.ForeignKey(TemplateVersion, protect_until_deleted, related_name="sandboxes")
    next_version = models.ForeignKey(
        TemplateVersion,
        models.SET_NULL,
        null=True,
        related_name="awaiting_sandboxes",
        db_index=False,
        help_text="Of a changed image. It restarts from this once that is built.",
    )
    is_pod = models.BooleanField(
        default=False, help_text="It waits for its volumes to be made, and a delete allows its grace period."
    )
    command = models.JSONField(default=list)
    env = models.JSONField(default=dict)
    user = models.CharField(max_length=4096)
    workdir = models.CharField(max_length=4096, blank=True)
    requests = models.JSONField(default=dict)
    limits = models.JSONField(default=dict)
    # Copies from those two, so that an index can add them up.
    cpu_request = models.PositiveBigIntegerField(default=0, editable=False)
    memory_request = models.PositiveBigIntegerField(default=0, editable=False)
    cpu_limit = models.PositiveBigIntegerField(default=0, editable=False)
    memory_limit = models.PositiveBigIntegerField(default=0, editable=False)
    disk_limit = models.PositiveBigIntegerField(default=0, editable=False)
    lifetime = models.FloatField(null=True, help_text="In seconds, from its last start or its next.")
    on_expiry = models.CharField(max_length=8, choices=Expiry, default=Expiry.DELETE)
    auto_resume = models.BooleanField(default=False)
    paused_retention = models.FloatField(null=True, help_text="In seconds. By default, the cluster's.")
    idle_after = models.FloatField(null=True, help_text="In seconds. With none, it never sleeps.")
    on_idle = models.CharField(max_length=8, choices=OnIdle, default=OnIdle.YIELD)
    checkpoint_every = models.FloatField(null=True, help_text="In seconds.")
    outputs = models.JSONField(default=list, help_text="The paths that are saved when its main command ends.")
    host_name = models.CharField(max_length=63, blank=True, help_text="If that is not its name.")
    gang = models.CharField(max_length=40, blank=True, help_text="Those with the same run all, or none.")
    network = models.JSONField(default=dict)
    network_changes = models.PositiveIntegerField(default=0)
    public_ports = models.BooleanField(default=False)
    private_network = models.CharField(max_length=253, blank=True)
    takes_values = models.BooleanField(
        default=False, help_text="It has variables, files or network rules that are filled in at its start."
    )
    placement = models.JSONField(default=dict)
    scheduler_name = models.CharField(max_length=253, default=DEFAULT_PROFILE)
    priority_class = models.CharField(max_length=253, blank=True)
    priority = models.IntegerField(default=0)
    preemption_policy = models.CharField(max_length=24, default=PriorityClass.Policy.PREEMPT)
    on_eviction = models.CharField(max_length=16, choices=Eviction, default=Eviction.PAUSE)
    grace_period = models.FloatField(default=30, help_text="Seconds after SIGTERM, when the cluster ends it.")
    qos = models.CharField(max_length=16, default=QoS.BURSTABLE.value)
    restart_policy = models.CharField(max_length=16, choices=RestartPolicy, default=RestartPolicy.NEVER)
    probes = models.JSONField(default=dict)
    mounts = models.JSONField(default=list)
    volumes = models.ManyToManyField(Volume, related_name="sandboxes", editable=False)

    # What has become of it.
    version = models.PositiveBigIntegerField(default=1, help_text="Rises with every change.")
    state = models.CharField(max_length=16, choices=State, default=State.PENDING)
    reason = models.CharField(max_length=40, blank=True)
    message = models.TextField(blank=True)
    suggestion = models.TextField(blank=True, help_text="The smallest change that would let it run.")
    ready_at = models.DateTimeField(null=True, help_text="Since when it has been ready, if it is.")
    restarts = models.PositiveIntegerField(default=0)
    quick_exits = models.PositiveSmallIntegerField(default=0, help_text="In a row.")
    exit_code = models.PositiveSmallIntegerField(null=True)
    node = models.ForeignKey(
        Node, protect_while_holding_room, null=True, related_name="sandboxes", db_index=False
    )
    generation = models.PositiveIntegerField(default=0, help_text="Rises with every placement.")
    agent_version = models.CharField(max_length=40, blank=True, help_text="Of the CubeWeb in its guest.")
    address = models.CharField(max_length=45, blank=True)
    nominated_node = models.CharField(
        max_length=253, blank=True, help_text="Where it waits for victims to go."
    )
    state_after_teardown = models.CharField(max_length=16, choices=State, blank=True)
    graceful = models.BooleanField(default=False, help_text="Its teardown begins with SIGTERM.")
    start_failures = models.PositiveSmallIntegerField(default=0)
    avoided_nodes = models.JSONField(default=list)
    pauses = models.PositiveIntegerField(default=0)
    pause_failures = models.PositiveSmallIntegerField(default=0, help_text="In a row.")
    terminate_unless_paused = models.BooleanField(default=False)  # If its present pause fails, it is ended.
    saved_state = models.JSONField(default=dict)  # Read it as `saved`.
    checkpoint = models.JSONField(default=dict)  # A `Saved`, to resume from if its node is lost.
    # Of those two. While it runs also of its last state, so that its next pause stores only what changed.
    blobs = models.ManyToManyField(Blob, related_name="sandboxes", editable=False)
    idle_since = models.DateTimeField(
        null=True, help_text="It stays set through its sleep, until it runs again."
    )
    unsaved_bytes = models.PositiveBigIntegerField(default=0, help_text="When it last became idle.")
    result_bytes = models.PositiveBigIntegerField(
        null=True, help_text="Of its logs and outputs, once the store has them."
    )
    switch_seconds = models.FloatField(null=True, help_text="What its last pause and resume took together.")

    created_at = models.DateTimeField(default=timezone.now)
    queued_as_of = models.DateTimeField(
        null=True, help_text="It queues as if it were made then: when its time slice ended, or with its gang."
    )
    queued_at = models.DateTimeField(default=timezone.now, help_text="When it last became Pending.")
    tried_in = models.PositiveBigIntegerField(
        null=True,
        editable=False,
        help_text="The commit in which a scheduler left it waiting. Any change ends this.",
    )
    start_by = models.DateTimeField(null=True, help_text="Or else it is deleted.")
    placed_at = models.DateTimeField(null=True)
    first_started_at = models.DateTimeField(null=True)
    started_at = models.DateTimeField(null=True)
    running_since = models.DateTimeField(null=True, help_text="Set while it has a VM that has started.")
    earlier_run_seconds = models.FloatField(default=0, help_text="In all its placements that have ended.")
    counted_generation = models.PositiveIntegerField(
        default=0, editable=False, help_text="The last placement that those seconds include."
    )
    ended_at = models.DateTimeField(null=True)
    expires_at = models.DateTimeField(null=True)
    deadline = models.DateTimeField(null=True, db_index=True)  # `deadline_kind` says what for.

    # Not stored: what its node has just said of the present placement.
    reported: Consumption | None = None
    # Not stored: the name of the sandbox that is taking its room, for its next event.
    gives_way_to = ""

    class Meta:
        ordering = ["created_at", "id"]
        verbose_name_plural = "sandboxes"
        indexes = [
            models.Index(fields=["state", "-priority", "created_at"], name="sandbox_queue"),
            models.Index(fields=["node", "state", "result_bytes"], name="sandbox_node_state"),
            models.Index(fields=["state", "expires_at"], name="sandbox_expiry"),
            models.Index(fields=["created_at", "id"], name="sandbox_age"),
            models.Index(fields=["project", "created_at", "id"], name="sandbox_age_in_project"),
            models.Index(fields=["project", "state", "created_at", "id"], name="sandbox_age_in_state"),
            models.Index(fields=["project", "owner"], name="sandbox_owner"),
            # Few rows are in these, so most writes pass them by.
            models.Index(fields=["start_by"], condition=Q(start_by__isnull=False), name="sandbox_start_by"),
            models.Index(fields=["ended_at"], condition=Q(ended_at__isnull=False), name="sandbox_end"),
            models.Index(
                fields=["next_version"], condition=Q(next_version__isnull=False), name="sandbox_next_version"
            ),
            models.Index(
                fields=["project", "state"], condition=Q(idle_since__isnull=False), name="sandbox_idle"
            ),
            models.Index(fields=["gang", "state"], condition=Q(gang__gt=""), name="sandbox_gang"),
            models.Index(fields=["state"], condition=Q(nominated_node__gt=""), name="sandbox_nominated"),
            models.Index(
                fields=["state", "tried_in", "-priority", "created_at"],
                condition=Q(state=State.PENDING),
                name="sandbox_untried",
            ),
            models.Index(fields=["project", "created_at", "id"], condition=HAS_RUN, name="sandbox_has_run"),
            models.Index(
                fields=["project", "state", "-priority", "created_at"],
                condition=Q(state=State.PENDING),
                name="sandbox_queue_in_project",
            ),
            models.Index(
                fields=[
                    "state",
                    "project",
                    "cpu_request",
                    "memory_request",
                    "cpu_limit",
                    "memory_limit",
                    "disk_limit",
                ],
                name="sandbox_totals",
            ),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["project", "name"], condition=~Q(state=State.DELETED), name="one_sandbox_a_name"
            ),
            models.UniqueConstraint(
                fields=["project", "idempotency_key"],
                condition=~Q(idempotency_key=""),
                name="one_sandbox_a_key",
            ),
            models.CheckConstraint(
                condition=Q(node__isnull=False) | ~Q(state__in=HOLDING_ROOM), name="room_is_on_a_node"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.name} ({self.id})"

    @property
    def ready(self) -> bool:
        return self.ready_at is not None

    @property
    def run_seconds(self) -> float:
        """How long it has run in all."""
        since = self.running_since
        return self.earlier_run_seconds + ((timezone.now() - since).total_seconds() if since else 0)

    @property
    def seconds_left(self) -> float | None:
        """Of its lifetime, which stands still while it neither runs nor sleeps."""
        if self.expires_at is None or (self.state == State.PAUSED and not self.is_asleep):
            return self.lifetime
        return max(0.0, (self.expires_at - timezone.now()).total_seconds())

    @property
    def policy(self) -> OwnerPolicy:
        return policy_of(self.owner)

    @property
    def saved(self) -> Saved | None:
        """What it resumes from."""
        return Saved.read(self.saved_state)

    @property
    def pausing_for(self) -> PauseFor | None:
        return PauseFor(self.state_after_teardown) if self.state == State.PAUSING else None

    @property
    def deadline_kind(self) -> Deadline | None:
        if self.deadline is None:
            return None
        return (
            Deadline.TEARDOWN
            if self.state == State.PAUSING and self.is_saved
            else DEADLINE_IN.get(self.state)
        )

    @property
    def awaits_template(self) -> bool:
        return not self.template_version.is_ready and self.policy.waits_for_template

    @property
    def is_being_snapshotted(self) -> bool:
        """It stands still for a moment, and keeps its place."""
        return self.pausing_for is PauseFor.SNAPSHOT

    @property
    def is_away_for_idleness(self) -> bool:
        return self.idle_since is not None and self.state != State.RUNNING

    @property
    def is_asleep(self) -> bool:
        return self.idle_since is not None and self.state == State.PAUSED

    @property
    def takes_calls(self) -> bool:
        """It runs, or a call only has to wait for it."""
        return self.state == State.RUNNING or self.is_away_for_idleness or self.is_being_snapshotted

    @property
    def is_uploading(self) -> bool:
        return "held" in self.saved_state

    @property
    def keeps_results(self) -> bool:
        return bool(self.outputs) or self.policy.is_task

    @property
    def has_results(self) -> bool:
        """It has finished, and the store has its logs and outputs. Its node then keeps nothing of it."""
        return self.state in FINISHED and self.result_bytes is not None

    @property
    def checkpointed_at(self) -> datetime | None:
        return datetime.fromtimestamp(self.checkpoint["taken_at"], UTC) if self.checkpoint else None

    @property
    def is_being_deleted(self) -> bool:
        return (self.state, self.state_after_teardown) == (State.TERMINATING, State.DELETED)

    @property
    def volume_names(self) -> set[str]:
        return {mount["volume"] for mount in self.mounts if mount["volume"]}

    @property
    def is_saved(self) -> bool:
        """Whether the state of its present placement is durable."""
        return bool(self.saved and self.saved.generation == self.generation)


class Event(models.Model):
    class Type(models.TextChoices):
        NORMAL = "Normal"
        WARNING = "Warning"

    sandbox = models.ForeignKey(Sandbox, models.CASCADE, related_name="events")
    project = models.ForeignKey(
        Project, models.CASCADE, related_name="events"
    )  # So that its newest are found at once.
    at = models.DateTimeField(default=timezone.now)
    type = models.CharField(max_length=8, choices=Type, default=Type.NORMAL)
    reason = models.CharField(max_length=40)
    message = models.TextField()
    node = models.CharField(max_length=253, blank=True, db_default="", help_text="Where the sandbox was.")
    preemptor = models.CharField(
        max_length=253, blank=True, db_default="", help_text="Who took its room, if that is of its project."
    )

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.reason}: {self.message[:80]}"


class SourceUse(models.Model):
    """A sandbox names this secret or config map, which need not exist."""

    sandbox = models.ForeignKey(Sandbox, models.CASCADE, related_name="source_uses")
    project = models.ForeignKey(Project, models.CASCADE, related_name="+", db_index=False)
    source = models.CharField(max_length=300, help_text="Such as `Secret/db`.")

    class Meta:
        indexes = [models.Index(fields=["project", "source"], name="source_in_project")]

    def __str__(self) -> str:
        return self.source


class Result(models.Model):
    """A log or an output of a sandbox's last run, compressed, in the store."""

    sandbox = models.ForeignKey(Sandbox, models.CASCADE, related_name="results")
    project = models.ForeignKey(Project, models.CASCADE, related_name="+", db_index=False)
    name = models.CharField(max_length=4096, help_text="An output's path, or the source of a log.")
    blob = models.ForeignKey(Blob, models.PROTECT, null=True, related_name="results")
    size = models.PositiveBigIntegerField(default=0)
    problem = models.TextField(blank=True, help_text="Why it is missing or incomplete.")

    class Meta:
        ordering = ["id"]
        indexes = [models.Index(fields=["project", "size"], name="result_sizes")]

    def __str__(self) -> str:
        return self.name


class HostLog(models.Model):
    """The outside hosts that a sandbox last reached or was refused."""

    sandbox = models.OneToOneField(Sandbox, models.CASCADE, primary_key=True, related_name="host_log")
    entries = models.JSONField(default=list)

    def __str__(self) -> str:
        return f"the hosts of {self.sandbox_id}"
