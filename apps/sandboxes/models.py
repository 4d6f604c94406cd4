import secrets
import string
from typing import Any

from django.db import models
from django.db.models import Q
from django.utils import timezone

from apps.accounts.models import Project
from apps.nodes.models import Node
from apps.sandboxes.states import HOLDING_ROOM, State
from cubespec.messages import TemplateSpec
from cubespec.profiles import DEFAULT_PROFILE


def random_word(length: int) -> str:
    return "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(length))


def new_sandbox_id() -> str:
    return "s" + random_word(19)


def protect_unless(released: Q, then: Any, collector: Any, field: Any, rows: Any, using: str) -> None:
    if users := rows.exclude(released):
        models.PROTECT(collector, field, users, using)
    then(collector, field, rows, using)


def protect_while_holding_room(*arguments: Any) -> None:
    protect_unless(~Q(state__in=HOLDING_ROOM), models.SET_NULL, *arguments)


def protect_until_deleted(*arguments: Any) -> None:
    protect_unless(Q(state=State.DELETED), models.CASCADE, *arguments)


class Template(models.Model):
    """What sandboxes are cloned from, and what they get unless they say otherwise."""

    name = models.CharField(max_length=253, unique=True)
    project = models.ForeignKey(
        Project, models.PROTECT, null=True, blank=True, help_text="With none, every project may use it."
    )
    description = models.CharField(max_length=1000, blank=True)
    image = models.CharField(max_length=253, default="base", help_text="A root file system that nodes have.")
    architecture = models.CharField(max_length=16, default="amd64")
    accelerator = models.CharField(
        max_length=8, blank=True, choices=[("kvm", "kvm"), ("tcg", "tcg")], help_text="Blank for any."
    )
    user = models.CharField(max_length=253, default="user")
    workdir = models.CharField(max_length=4096, blank=True, help_text="Blank for the user's home.")
    env = models.JSONField(default=dict, blank=True)
    requests = models.JSONField(default=dict, blank=True)
    limits = models.JSONField(default=dict)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def spec(self) -> TemplateSpec:
        return TemplateSpec(name=self.name, image=self.image, limits=self.limits)


class Eviction(models.TextChoices):
    PAUSE = "Pause"
    TERMINATE = "Terminate"


class PriorityClass(models.Model):
    class Policy(models.TextChoices):
        PREEMPT = "PreemptLowerPriority", "PreemptLowerPriority"
        NEVER = "Never"

    name = models.CharField(max_length=253, unique=True)
    value = models.IntegerField()
    global_default = models.BooleanField(default=False, help_text="For sandboxes that name no class.")
    preemption_policy = models.CharField(max_length=24, choices=Policy, default=Policy.PREEMPT)
    terminate_if_pause_fails = models.BooleanField(
        default=False, help_text="End a victim that cannot be paused, rather than look for another."
    )
    description = models.CharField(max_length=1000, blank=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["name"]
        verbose_name_plural = "priority classes"
        constraints = [
            models.UniqueConstraint(
                fields=["global_default"],
                condition=Q(global_default=True),
                name="one_default_priority_class",
                violation_error_message="Another priority class is already the global default.",
            )
        ]

    def __str__(self) -> str:
        return self.name


class Blob(models.Model):
    """A file of saved state."""

    digest = models.CharField(primary_key=True, max_length=64)
    size = models.PositiveBigIntegerField()
    verified_at = models.DateTimeField(null=True, help_text="When its file last had this checksum.")
    used_at = models.DateTimeField(default=timezone.now, db_index=True)

    def __str__(self) -> str:
        return self.digest

    @property
    def path(self) -> str:
        return f"{self.digest[:2]}/{self.digest}"


class Sandbox(models.Model):
    """A deleted one stays as a row, for its events and its idempotency key, until it is pruned."""

    id = models.CharField(primary_key=True, max_length=20, default=new_sandbox_id, editable=False)
    project = models.ForeignKey(Project, protect_until_deleted, related_name="sandboxes")
    name = models.CharField(max_length=253)
    labels = models.JSONField(default=dict)
    created_by = models.CharField(max_length=300)
    idempotency_key = models.CharField(max_length=255, blank=True)
    request_digest = models.CharField(max_length=64, blank=True)

    # What was asked for, with the template's defaults filled in.
    template = models.ForeignKey(Template, protect_until_deleted, related_name="sandboxes")
    command = models.JSONField(default=list)
    env = models.JSONField(default=dict)
    user = models.CharField(max_length=4096)
    workdir = models.CharField(max_length=4096, blank=True)
    requests = models.JSONField(default=dict)
    limits = models.JSONField(default=dict)
    lifetime = models.FloatField(null=True, help_text="In seconds, from its last start or its next.")
    placement = models.JSONField(default=dict)
    scheduler_name = models.CharField(max_length=253, default=DEFAULT_PROFILE)
    priority_class = models.CharField(max_length=253, blank=True)
    priority = models.IntegerField(default=0)
    preemption_policy = models.CharField(max_length=24, default=PriorityClass.Policy.PREEMPT)
    on_eviction = models.CharField(max_length=16, choices=Eviction, default=Eviction.PAUSE)
    grace_period = models.FloatField(default=30, help_text="Seconds after SIGTERM, when an eviction ends it.")

    # What has become of it.
    version = models.PositiveBigIntegerField(default=1, help_text="Rises with every change.")
    state = models.CharField(max_length=16, choices=State, default=State.PENDING)
    reason = models.CharField(max_length=40, blank=True)
    message = models.TextField(blank=True)
    suggestion = models.TextField(blank=True, help_text="The smallest change that would let it run.")
    exit_code = models.PositiveSmallIntegerField(null=True)
    node = models.ForeignKey(Node, protect_while_holding_room, null=True, related_name="sandboxes")
    generation = models.PositiveIntegerField(default=0, help_text="Rises with every placement.")
    address = models.CharField(max_length=45, blank=True)
    nominated_node = models.CharField(
        max_length=253, blank=True, help_text="Where it waits for victims to go."
    )
    state_after_teardown = models.CharField(max_length=16, choices=State, blank=True)
    start_failures = models.PositiveSmallIntegerField(default=0)
    avoided_nodes = models.JSONField(default=list)
    pauses = models.PositiveIntegerField(default=0)
    pause_failures = models.PositiveSmallIntegerField(default=0, help_text="In a row.")
    # A taint evicted it. Until it runs again, tolerations with a time limit must not let it back.
    outstayed_taint = models.BooleanField(default=False)
    terminate_unless_paused = models.BooleanField(default=False)
    # Empty, or what it resumes from: `state`, `platform`, `node`, `generation` and `bytes`.
    saved_state = models.JSONField(default=dict)
    blobs = models.ManyToManyField(Blob, related_name="sandboxes", editable=False)

    created_at = models.DateTimeField(default=timezone.now)
    placed_at = models.DateTimeField(null=True)
    started_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True, db_index=True)
    expires_at = models.DateTimeField(null=True)
    # When a passing state is overdue, when a Pending one may try its avoided nodes again, or when a
    # Running one whose pause failed may be evicted again.
    deadline = models.DateTimeField(null=True, db_index=True)

    class Meta:
        ordering = ["created_at", "id"]
        verbose_name_plural = "sandboxes"
        indexes = [
            models.Index(fields=["state", "-priority", "created_at"], name="sandbox_queue"),
            models.Index(fields=["node", "state"], name="sandbox_node_state"),
            models.Index(fields=["state", "expires_at"], name="sandbox_expiry"),
            models.Index(fields=["created_at", "id"], name="sandbox_age"),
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
    def is_saved(self) -> bool:
        """Whether the store has the state of its present placement."""
        return bool(self.saved_state.get("generation") == self.generation)


class Event(models.Model):
    class Type(models.TextChoices):
        NORMAL = "Normal"
        WARNING = "Warning"

    sandbox = models.ForeignKey(Sandbox, models.CASCADE, related_name="events")
    at = models.DateTimeField(default=timezone.now)
    type = models.CharField(max_length=8, choices=Type, default=Type.NORMAL)
    reason = models.CharField(max_length=40)
    message = models.TextField()

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.reason}: {self.message[:80]}"
