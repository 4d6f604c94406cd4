from django.db import models
from django.db.models import Q
from django.utils import timezone

from apps.accounts.models import Project
from apps.sandboxes.models.blob import Blob
from apps.sandboxes.models.template import Build


class CachedStep(models.Model):
    """What a step of a build made, under a hash of all that it depends on."""

    project = models.ForeignKey(
        Project, models.CASCADE, null=True, related_name="+", help_text="With none, of shared templates."
    )
    key = models.CharField(max_length=64)
    layers = models.JSONField(default=list, help_text="The root after the step, the lowest layer first.")
    config = models.JSONField(default=dict, help_text="The settings of an image that was pulled.")
    blobs = models.ManyToManyField(Blob, related_name="cached_steps")
    finished_at = models.DateTimeField(null=True)
    used_at = models.DateTimeField(default=timezone.now)
    holder = models.ForeignKey(
        Build, models.SET_NULL, null=True, related_name="held_steps", help_text="It is running the step now."
    )
    failure = models.JSONField(default=dict, help_text="For the builds that were waiting for it.")
    failed_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "key"], name="one_step_a_key"),
            models.UniqueConstraint(fields=["key"], condition=Q(project=None), name="one_shared_step_a_key"),
        ]

    def __str__(self) -> str:
        return self.key[:12]


class LayerIndex(models.Model):
    """The names in a layer, so that a build can add to an image without fetching it."""

    blob = models.OneToOneField(Blob, models.CASCADE, primary_key=True, related_name="+")
    data = models.BinaryField()

    def __str__(self) -> str:
        return f"the index of {self.blob_id[:12]}"


class Upload(models.Model):
    """A file that a project has sent for a recipe, and that counts against its quota."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    blob = models.ForeignKey(Blob, models.CASCADE, related_name="+")
    alias = models.CharField(max_length=128, help_text="The E2B SDK's hash of the files, or the digest.")
    used_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "alias"], name="one_upload_an_alias")]

    def __str__(self) -> str:
        return self.blob_id[:12]
