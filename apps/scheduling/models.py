from django.db import models
from django.utils import timezone

from apps.accounts.models import Project
from apps.sandboxes.models import Sandbox


class Profile(models.Model):
    """Weights and plugins that sandboxes choose by `scheduler_name`."""

    name = models.CharField(max_length=253, unique=True)
    spec = models.JSONField(default=dict, blank=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class DisruptionBudget(models.Model):
    """How many of a group of sandboxes the cluster should leave running."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="budgets")
    name = models.CharField(max_length=253)
    selector = models.JSONField(default=dict, blank=True)
    min_available = models.JSONField(null=True, blank=True, help_text='A count, or a share such as "50%".')
    max_unavailable = models.JSONField(null=True, blank=True, help_text='A count, or a share such as "50%".')

    class Meta:
        ordering = ["name", "id"]
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_budget_a_name")]

    def __str__(self) -> str:
        return self.name


class Share(models.Model):
    """The room that a project is guaranteed, and its weight among those that borrow."""

    project = models.OneToOneField(Project, models.CASCADE, related_name="share")
    name = models.CharField(max_length=253, default="default", help_text="In a manifest.")
    cpu = models.PositiveBigIntegerField(null=True, blank=True, help_text="Requested, in millicores.")
    memory = models.PositiveBigIntegerField(null=True, blank=True, help_text="Requested, in bytes.")
    weight = models.FloatField(default=1)
    time_slice = models.FloatField(null=True, blank=True, help_text="In seconds.")

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"the share of {self.project}"


class ShareSample(models.Model):
    """What a project used at one moment, and what it was guaranteed then."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="share_samples", db_index=False)
    at = models.DateTimeField(db_index=True)
    cpu = models.PositiveBigIntegerField()
    memory = models.PositiveBigIntegerField()
    guaranteed_cpu = models.PositiveBigIntegerField()
    guaranteed_memory = models.PositiveBigIntegerField()

    class Meta:
        ordering = ["at", "id"]
        indexes = [models.Index(fields=["project", "at"], name="share_sample_in_project")]

    def __str__(self) -> str:
        return f"the use of {self.project} at {self.at:%Y-%m-%d %H:%M}"


class Decision(models.Model):
    """The newest decision of each outcome, for each of a sandbox's last few placements."""

    sandbox = models.ForeignKey(Sandbox, models.CASCADE, related_name="decisions", db_index=False)
    generation = models.PositiveIntegerField(help_text="Of the placement that it made, or looked for.")
    outcome = models.CharField(max_length=24)
    at = models.DateTimeField(default=timezone.now, db_index=True)
    explanation = models.JSONField()

    class Meta:
        ordering = ["at", "id"]
        constraints = [
            models.UniqueConstraint(
                fields=["sandbox", "generation", "outcome"], name="one_decision_an_outcome"
            )
        ]

    def __str__(self) -> str:
        return f"{self.outcome} for {self.sandbox_id}"


class BindingLock(models.Model):
    """One row, locked by whoever binds. Rules between sandboxes span nodes, so node locks are not enough."""

    swept_at = models.DateTimeField(null=True, help_text="About when a scheduler last swept.")
    commits = models.PositiveBigIntegerField(default=0, help_text="Of those that left a sandbox waiting.")

    def __str__(self) -> str:
        return "the binding lock"
