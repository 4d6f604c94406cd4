from typing import Any, ClassVar

from django.db import models
from django.utils import timezone

from apps.accounts.models import Project
from apps.sandboxes.models import Event, Sandbox, random_word
from apps.sandboxes.states import State

OWNER_PREFIX = "Deployment/"
STATEFUL_PREFIX = "StatefulSet/"


def new_host_id() -> str:
    """What stands for it in the host names of its ports."""
    return "d" + random_word(19)


class ReplicaKeeper(models.Model):
    """What deployments and stateful sets have in common."""

    owner_prefix: ClassVar[str]
    project_id: int
    name: Any

    labels = models.JSONField(default=dict, blank=True)
    annotations = models.JSONField(default=dict, blank=True)
    replicas = models.PositiveIntegerField(default=1)
    selector = models.JSONField(default=dict, blank=True)
    sandbox = models.JSONField(blank=True, help_text="What each replica is made from.")
    min_ready_seconds = models.PositiveIntegerField(default=0)
    created_at = models.DateTimeField(auto_now_add=True)

    # Kept by the controller.
    message = models.TextField(blank=True, editable=False)
    current_replicas = models.PositiveIntegerField(default=0, editable=False)
    updated_replicas = models.PositiveIntegerField(default=0, editable=False)
    ready_replicas = models.PositiveIntegerField(default=0, editable=False)
    available_replicas = models.PositiveIntegerField(default=0, editable=False)
    # It is looked at again at this time, or when its replicas no longer add up to `seen`.
    due_at = models.DateTimeField(null=True, editable=False)
    seen = models.JSONField(default=list, editable=False)

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return str(self.name)

    @property
    def owner(self) -> str:
        return f"{self.owner_prefix}{self.name}"

    @property
    def sandboxes(self) -> models.QuerySet[Sandbox]:
        return Sandbox.objects.filter(project=self.project_id, owner=self.owner).exclude(state=State.DELETED)


class Deployment(ReplicaKeeper):
    """Keeps a number of like sandboxes, its replicas."""

    class Strategy(models.TextChoices):
        ROLLING_UPDATE = "RollingUpdate", "RollingUpdate"
        RECREATE = "Recreate"

    class Progress(models.TextChoices):
        PROGRESSING = "Progressing"
        COMPLETE = "Complete"
        STALLED = "Stalled"
        PAUSED = "Paused"

    owner_prefix = OWNER_PREFIX

    project = models.ForeignKey(Project, models.PROTECT, related_name="deployments")
    name = models.CharField(max_length=253)
    host_id = models.CharField(max_length=20, unique=True, default=new_host_id, editable=False)
    strategy = models.CharField(max_length=16, choices=Strategy, default=Strategy.ROLLING_UPDATE)
    max_surge = models.JSONField(help_text='A count, or a share such as "25%".')
    max_unavailable = models.JSONField(help_text='A count, or a share such as "25%".')
    progress_deadline_seconds = models.PositiveIntegerField(default=600)
    paused = models.BooleanField(default=False)

    # Kept by the controller.
    version = models.PositiveBigIntegerField(default=0, editable=False)
    revision = models.PositiveIntegerField(default=0, editable=False)
    state = models.CharField(max_length=16, choices=Progress, default=Progress.PROGRESSING, editable=False)
    stalls_at = models.DateTimeField(null=True, editable=False)
    failures = models.PositiveSmallIntegerField(default=0, editable=False, help_text="In a row.")
    failure = models.TextField(blank=True, editable=False)
    retry_at = models.DateTimeField(null=True, editable=False)

    class Meta:
        ordering = ["name", "id"]
        constraints = [
            models.UniqueConstraint(
                fields=["project", "name"],
                name="one_deployment_a_name",
                violation_error_message="The project already has a deployment of that name.",
            )
        ]


class Revision(models.Model):
    deployment = models.ForeignKey(Deployment, models.CASCADE, related_name="revisions")
    number = models.PositiveIntegerField()
    hash = models.CharField(max_length=16, help_text="Its replicas have this as `pod-template-hash`.")
    sandbox = models.JSONField()
    created_by = models.CharField(max_length=300)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["number"]
        constraints = [models.UniqueConstraint(fields=["deployment", "number"], name="one_revision_a_number")]

    def __str__(self) -> str:
        return f"revision {self.number}"


class DeploymentEvent(models.Model):
    deployment = models.ForeignKey(Deployment, models.CASCADE, related_name="events")
    at = models.DateTimeField(default=timezone.now)
    type = models.CharField(max_length=8, choices=Event.Type, default=Event.Type.NORMAL)
    reason = models.CharField(max_length=40)
    message = models.TextField()

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.reason}: {self.message[:80]}"


class Autoscaler(models.Model):
    """Sets a deployment's replicas by their CPU use. It names the deployment, which may come and go."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="autoscalers")
    name = models.CharField(max_length=253)
    deployment = models.CharField(max_length=253)
    min_replicas = models.PositiveIntegerField(default=1)
    max_replicas = models.PositiveIntegerField()
    target_utilization = models.PositiveIntegerField(
        null=True, blank=True, help_text="Percent of the CPU request. With no target, it is 80."
    )
    target_millicores = models.PositiveIntegerField(null=True, blank=True)
    scale_up_window = models.PositiveIntegerField(default=0, help_text="In seconds.")
    scale_down_window = models.PositiveIntegerField(default=300, help_text="In seconds.")
    created_at = models.DateTimeField(auto_now_add=True)

    replicas = models.PositiveIntegerField(null=True, editable=False)
    utilization = models.PositiveIntegerField(null=True, editable=False)
    millicores = models.PositiveIntegerField(null=True, editable=False, help_text="The mean of a replica.")
    message = models.TextField(blank=True, editable=False)
    recommendations = models.JSONField(default=list, editable=False)  # Each is [timestamp, replicas].
    due_at = models.DateTimeField(default=timezone.now, editable=False)

    class Meta:
        ordering = ["name", "id"]
        constraints = [
            models.UniqueConstraint(
                fields=["project", "name"],
                name="one_autoscaler_a_name",
                violation_error_message="The project already has an autoscaler of that name.",
            ),
            models.UniqueConstraint(
                fields=["project", "deployment"],
                name="one_autoscaler_a_deployment",
                violation_error_message="Another autoscaler already scales that deployment.",
            ),
        ]

    def __str__(self) -> str:
        return self.name


class StatefulSet(ReplicaKeeper):
    """Keeps numbered replicas, each with a name and volumes of its own."""

    owner_prefix = STATEFUL_PREFIX

    project = models.ForeignKey(Project, models.PROTECT, related_name="stateful_sets")
    name = models.CharField(max_length=58)
    service_name = models.CharField(max_length=63, blank=True)
    claims = models.JSONField(default=list, blank=True)
    pod_management_policy = models.CharField(max_length=16, default="OrderedReady")
    strategy = models.CharField(max_length=16, default="RollingUpdate")
    partition = models.PositiveIntegerField(default=0)
    created_by = models.CharField(max_length=300, blank=True, editable=False)

    # Kept by the controller.
    state = models.CharField(
        max_length=16, choices=Deployment.Progress, default=Deployment.Progress.PROGRESSING, editable=False
    )
    partitioned_sandbox = models.JSONField(
        null=True, editable=False, help_text="What the replicas below the partition are made from."
    )

    class Meta:
        ordering = ["name", "id"]
        constraints = [
            models.UniqueConstraint(
                fields=["project", "name"],
                name="one_stateful_set_a_name",
                violation_error_message="The project already has a stateful set of that name.",
            )
        ]
