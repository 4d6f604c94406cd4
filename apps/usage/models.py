from django.db import models

from apps.accounts.models import Project


class DailyUsage(models.Model):
    """What alike sandboxes consumed in one day of UTC. It holds names, so that it outlives them."""

    id = models.CharField(primary_key=True, max_length=32)  # A hash of all but the amounts.
    day = models.DateField(db_index=True)
    project = models.ForeignKey(Project, models.SET_NULL, null=True, related_name="+", db_index=False)
    project_name = models.CharField(max_length=63, help_text="As it was then.")
    user = models.CharField(max_length=150, blank=True)
    job = models.CharField(max_length=300, blank=True)
    labels = models.JSONField(default=dict)

    run_seconds = models.FloatField(default=0)
    cpu_requested = models.FloatField(default=0, help_text="In core-seconds.")
    cpu_used = models.FloatField(default=0)
    memory_requested = models.FloatField(default=0, help_text="In GiB-seconds.")
    memory_used = models.FloatField(default=0)

    class Meta:
        ordering = ["-day", "id"]
        verbose_name_plural = "daily usage"
        indexes = [models.Index(fields=["project", "day"], name="usage_of_project")]

    def __str__(self) -> str:
        return f"{self.project_name} on {self.day}"


class EndedRun(models.Model):
    """A placement that has ended, and is yet to be added to its days. Writing it waits for no other row."""

    run = models.JSONField()

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"run {self.pk}"


class CountedRun(models.Model):
    """How much of a placement that still runs has been added to its days."""

    id = models.CharField(primary_key=True, max_length=40)  # The sandbox's id, and the generation.
    seconds = models.FloatField()
    cpu_seconds = models.FloatField()
    mebibyte_seconds = models.FloatField()

    def __str__(self) -> str:
        return self.id


class AccountingLock(models.Model):
    """One row, so that two workers never count the same time."""

    def __str__(self) -> str:
        return "the accounting lock"
