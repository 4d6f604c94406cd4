import uuid

from django.db import models

from apps.accounts.models import Project
from apps.sandboxes.models import Sandbox


class SdkOptions(models.Model):
    """What the SDK said of a sandbox that the sandbox itself does not keep."""

    sandbox = models.OneToOneField(Sandbox, models.CASCADE, related_name="sdk_options")
    network = models.JSONField(default=dict, help_text="In the SDK's own words.")
    allow_internet_access = models.BooleanField(null=True)
    auto_pause_memory = models.BooleanField(default=True)
    paused_without_memory = models.BooleanField(default=False)

    class Meta:
        verbose_name = verbose_name_plural = "SDK options"

    def __str__(self) -> str:
        return f"the options of {self.sandbox_id}"


class PendingBuild(models.Model):
    """The SDK first asks for a build's id, then uploads files, and only then sends the steps."""

    uid = models.UUIDField(primary_key=True, default=uuid.uuid4)
    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    name = models.CharField(max_length=253)
    tags = models.JSONField(default=list)
    limits = models.JSONField(default=dict)
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return f"{self.name}:{self.uid}"
