from datetime import datetime
from typing import Any

from django.db import models
from django.db.models import Q
from django.utils import timezone

from apps.accounts.models import Project
from apps.sandboxes.models import Sandbox, TemplateVersion
from apps.sandboxes.owners import JOB

Variables = list[dict[str, str]]


def _optional_count(help_text: str = "") -> "models.PositiveIntegerField[int | None, int | None]":
    return models.PositiveIntegerField(null=True, blank=True, help_text=help_text)


def _counter(help_text: str = "") -> "models.PositiveIntegerField[int, int]":
    return models.PositiveIntegerField(default=0, editable=False, help_text=help_text)


class CronJob(models.Model):
    """Makes a job at each time of its schedule."""

    project = models.ForeignKey(Project, models.PROTECT, related_name="cron_jobs")
    name = models.CharField(max_length=52)
    labels = models.JSONField(default=dict, blank=True)
    annotations = models.JSONField(default=dict, blank=True)
    schedule = models.CharField(max_length=200)
    time_zone = models.CharField(max_length=64, default="UTC")
    concurrency_policy = models.CharField(max_length=8, default="Allow")
    starting_deadline_seconds = _optional_count()
    suspend = models.BooleanField(default=False)
    successful_jobs_history_limit = models.PositiveIntegerField(default=3)
    failed_jobs_history_limit = models.PositiveIntegerField(default=1)
    job = models.JSONField(blank=True, help_text="What each job is made from.")
    created_by = models.CharField(max_length=300, blank=True, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)

    scheduled_since = models.DateTimeField(null=True, editable=False, help_text="No earlier time is made up.")
    last_schedule_time = models.DateTimeField(null=True, editable=False)
    last_successful_time = models.DateTimeField(null=True, editable=False)
    next_schedule_time = models.DateTimeField(null=True, editable=False)
    message = models.TextField(blank=True, editable=False)
    due_at = models.DateTimeField(null=True, editable=False, db_index=True)

    class Meta:
        ordering = ["name", "id"]
        constraints = [
            models.UniqueConstraint(
                fields=["project", "name"],
                name="one_cron_job_a_name",
                violation_error_message="The project already has a cron job of that name.",
            )
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def owner(self) -> str:
        return f"CronJob/{self.name}"

    @property
    def sandbox(self) -> dict[str, Any]:
        return dict(self.job["sandbox"])


class Job(models.Model):
    """Runs tasks until enough have succeeded. A deleted one stays until its sandboxes are gone."""

    class State(models.TextChoices):
        WAITING = "Waiting"
        RUNNING = "Running"
        SUSPENDED = "Suspended"
        STOPPING = "Stopping"  # Its outcome is known, and its last tasks are being stopped.
        COMPLETE = "Complete"
        FAILED = "Failed"

    project = models.ForeignKey(Project, models.PROTECT, related_name="jobs")
    name = models.CharField(max_length=63)
    labels = models.JSONField(default=dict, blank=True)
    annotations = models.JSONField(default=dict, blank=True)
    sandbox = models.JSONField(blank=True, help_text="What each task is made from.")
    completions = _optional_count()
    parallelism = models.PositiveIntegerField(default=1)
    completion_mode = models.CharField(max_length=16, default="NonIndexed")
    backoff_limit = models.PositiveIntegerField(default=6)
    backoff_limit_per_index = _optional_count()
    max_failed_indexes = _optional_count()
    pod_failure_policy = models.JSONField(null=True, blank=True)
    success_policy = models.JSONField(null=True, blank=True)
    active_deadline_seconds = _optional_count()
    ttl_seconds_after_finished = _optional_count()
    suspend = models.BooleanField(default=False)
    gang = models.BooleanField(default=False)
    variable_names = models.JSONField(default=list, blank=True, editable=False)
    variable_bytes = _counter()
    cron_job = models.ForeignKey(CronJob, models.SET_NULL, null=True, editable=False, related_name="jobs")
    created_by = models.CharField(max_length=300, blank=True, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)
    deleted = models.BooleanField(default=False, editable=False)

    # Kept by the controller. Those that Kubernetes has too mean the same.
    version = models.PositiveBigIntegerField(default=1, editable=False)
    state = models.CharField(max_length=16, choices=State, default=State.WAITING, editable=False)
    message = models.TextField(blank=True, editable=False)
    conditions = models.JSONField(default=list, editable=False)
    active = _counter()
    ready = _counter()
    terminating = _counter()
    succeeded = _counter()
    failed = _counter("The attempts that failed.")
    running = _counter()
    completed_indexes = models.TextField(blank=True, editable=False)
    failed_indexes = models.TextField(blank=True, editable=False)
    start_time = models.DateTimeField(null=True, editable=False)
    finished_at = models.DateTimeField(null=True, editable=False)
    estimated_end = models.DateTimeField(null=True, editable=False)
    next_index = _counter("Each lower one has a task.")
    failures_in_a_row = _counter()
    retry_at = models.DateTimeField(null=True, editable=False)
    timed_tasks = _counter("Those that succeeded with no pause.")
    timed_seconds = models.FloatField(default=0, editable=False)
    template_version = models.ForeignKey(
        TemplateVersion, models.SET_NULL, null=True, editable=False, related_name="+"
    )  # That of its first task, so that a rebuild does not change a job halfway.
    sandboxes = models.ManyToManyField(Sandbox, editable=False, related_name="+")
    # It is looked at again at this time, when its tasks no longer add up to `seen`, or when the quota has
    # room for what it `needs`.
    due_at = models.DateTimeField(null=True, editable=False, db_index=True)
    seen = models.JSONField(default=list, editable=False)
    needs = models.JSONField(default=dict, editable=False)

    new_variables: Variables | None = None  # Until they are stored.

    class Meta:
        ordering = ["name", "id"]
        indexes = [models.Index(fields=["id"], condition=Q(finished_at=None), name="job_unfinished")]
        constraints = [
            models.UniqueConstraint(
                fields=["project", "name"],
                condition=Q(deleted=False),
                name="one_job_a_name",
                violation_error_message="The project already has a job of that name.",
            )
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def owner(self) -> str:
        return JOB + self.name

    @property
    def variables(self) -> Variables:
        """Of every index."""
        if self.new_variables is not None or not self.variable_names:
            return self.new_variables or []
        return [row for rows in self.variable_blocks.values_list("rows", flat=True) for row in rows]

    @variables.setter
    def variables(self, rows: Variables) -> None:
        self.new_variables = rows

    @property
    def expected_end(self) -> datetime | None:
        """An estimate that its tasks have outlasted says nothing."""
        return self.estimated_end if self.estimated_end and self.estimated_end > timezone.now() else None

    def condition(self, *types: str) -> dict[str, str] | None:
        """The first of these that holds."""
        return next((it for it in self.conditions if it["type"] in types and it["status"] == "True"), None)


class VariableBlock(models.Model):
    """The variables of some neighbouring indexes, so that no task has to read those of all."""

    SIZE = 200

    job = models.ForeignKey(Job, models.CASCADE, related_name="variable_blocks", db_index=False)
    number = models.PositiveIntegerField()
    rows = models.JSONField()

    class Meta:
        ordering = ["number"]
        constraints = [models.UniqueConstraint(fields=["job", "number"], name="one_block_a_number")]

    def __str__(self) -> str:
        return f"the variables from index {self.number * self.SIZE}"


class Task(models.Model):
    """One index of a job, from its first attempt on. Each attempt is a sandbox."""

    class State(models.TextChoices):
        WAITING = "Waiting"  # For its next attempt.
        ACTIVE = "Active"
        SUCCEEDED = "Succeeded"
        FAILED = "Failed"
        STOPPED = "Stopped"  # Its job ended first.

    job = models.ForeignKey(Job, models.CASCADE, related_name="tasks", db_index=False)
    index = models.PositiveIntegerField()
    state = models.CharField(max_length=16, choices=State, default=State.WAITING)
    sandbox = models.ForeignKey(Sandbox, models.SET_NULL, null=True, related_name="+")
    last_ended = models.ForeignKey(Sandbox, models.SET_NULL, null=True, related_name="+")
    attempts = models.PositiveIntegerField(default=0, help_text="Those that have ended.")
    failures = models.PositiveIntegerField(default=0, help_text="Those that count against its limit.")
    cause = models.CharField(max_length=80, blank=True, help_text="Of its last failure.")
    retry_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["index"]
        indexes = [models.Index(fields=["state", "job", "index"], name="task_in_state")]
        constraints = [models.UniqueConstraint(fields=["job", "index"], name="one_task_an_index")]

    def __str__(self) -> str:
        return f"index {self.index}"
