from typing import Any

from django.db import models

from apps.accounts.models import Project
from apps.sandboxes.models.blob import Blob
from apps.sandboxes.models.sandbox import Sandbox
from apps.sandboxes.models.template import Template, TemplateVersion
from apps.sandboxes.saved import Saved


class Snapshot(models.Model):
    """A sandbox's memory and disk at one moment, kept under a name."""

    class State(models.TextChoices):
        SAVING = "Saving"
        READY = "Ready"
        FAILED = "Failed"

    project = models.ForeignKey(Project, models.PROTECT, related_name="snapshots")
    name = models.CharField(max_length=253)
    source = models.ForeignKey(Sandbox, models.SET_NULL, null=True, related_name="snapshots")
    state = models.CharField(max_length=8, choices=State, default=State.SAVING)
    message = models.TextField(blank=True)
    template = models.ForeignKey(Template, models.PROTECT, related_name="saved_snapshots")
    template_version = models.ForeignKey(TemplateVersion, models.PROTECT, related_name="saved_snapshots")
    inherited = models.JSONField(help_text="The fields that a sandbox made from it gets.")
    saved_state = models.JSONField(default=dict)
    blobs = models.ManyToManyField(Blob, related_name="snapshots", editable=False)
    created_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField(null=True, help_text="Set for one that a fork needs for a moment.")

    class Meta:
        ordering = ["created_at", "id"]
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_snapshot_a_name")]

    def __str__(self) -> str:
        return self.name

    @property
    def saved(self) -> Saved | None:
        return Saved.read(self.saved_state)

    def state_to_start(self, *, from_disk: bool) -> dict[str, Any]:
        assert self.saved
        return self.saved.stored(from_disk=from_disk or self.saved.from_disk)
