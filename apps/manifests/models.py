from django.db import models

from apps.deployments.models import Deployment
from apps.nodes.models import Node
from apps.sandboxes.models import Sandbox, Volume


class LastApplied(models.Model):
    """What the last manifest of an object stated. The next removes only that, and what others set stays."""

    sandbox = models.OneToOneField(Sandbox, models.CASCADE, null=True, related_name="+")
    deployment = models.OneToOneField(Deployment, models.CASCADE, null=True, related_name="+")
    volume = models.OneToOneField(Volume, models.CASCADE, null=True, related_name="+")
    node = models.OneToOneField(Node, models.CASCADE, null=True, related_name="+")
    stated = models.JSONField(help_text="Each field that it stated, with the keys of labels and annotations.")

    class Meta:
        verbose_name = "last applied manifest"

    def __str__(self) -> str:
        return f"the manifest of {self.sandbox or self.deployment or self.volume or self.node}"
