from django.db import models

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
