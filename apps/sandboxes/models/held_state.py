from typing import Any

from django.db import models
from django.utils import timezone

from apps.common.deletion import protect_unless
from apps.nodes.models import Node
from apps.sandboxes.models.sandbox import Sandbox


def protect_while_it_can_upload(*arguments: Any) -> None:
    protect_unless(models.Q(node__ready=False), models.SET_NULL, *arguments)


class HeldState(models.Model):
    """A saved state that only its node has so far. The row goes once it is stored, or not needed."""

    name = models.CharField(primary_key=True, max_length=40)
    node = models.ForeignKey(Node, protect_while_it_can_upload, null=True, related_name="held_states")
    sandbox = models.ForeignKey(Sandbox, models.CASCADE, related_name="held_states")
    is_checkpoint = models.BooleanField(
        default=False, help_text="It becomes its sandbox's, once it is stored."
    )
    taken_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.name
