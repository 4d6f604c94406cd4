from django.db import models

from apps.accounts.models import Project


def _bound(help_text: str) -> "models.PositiveBigIntegerField[int | None, int | None]":
    return models.PositiveBigIntegerField(null=True, blank=True, help_text=help_text)


class Quota(models.Model):
    """The most that a project may have. Null is no bound."""

    project = models.OneToOneField(Project, models.CASCADE, related_name="quota")
    name = models.CharField(max_length=253, default="default", help_text="As a `ResourceQuota`.")
    cpu = _bound("Requested, in millicores.")
    memory = _bound("Requested, in bytes.")
    cpu_limits = _bound("In millicores.")
    memory_limits = _bound("In bytes.")
    disk = _bound("Sandboxes' limits and volumes' sizes, in bytes.")
    sandboxes = _bound("Those that have not ended.")
    priority_classes = models.JSONField(
        null=True, blank=True, help_text="The names that it may use beside the default. Null allows all."
    )

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"the quota of {self.project}"
