from typing import Any

from django.db import models
from django.db.models import Q

from apps.accounts.models import Project
from apps.common.deletion import protect_unless
from apps.nodes.models import Node
from apps.sandboxes.models.names import new_volume_id


def protect_while_wanted(*arguments: Any) -> None:
    protect_unless(Q(deleted=True), models.CASCADE, *arguments)


def protect_until_erased(*arguments: Any) -> None:
    protect_unless(Q(deleted=True), models.SET_NULL, *arguments)


class Volume(models.Model):
    """A node erases only what it is told to, so a deleted one stays as a row until that is done."""

    id = models.CharField(primary_key=True, max_length=20, default=new_volume_id, editable=False)
    project = models.ForeignKey(Project, protect_until_erased, null=True, related_name="volumes")
    name = models.CharField(max_length=253)
    labels = models.JSONField(default=dict, blank=True)
    size = models.PositiveBigIntegerField(help_text="In bytes.")
    node = models.ForeignKey(
        Node, protect_while_wanted, null=True, blank=True, editable=False, related_name="volumes"
    )
    used = models.PositiveBigIntegerField(
        null=True, editable=False, help_text="Null until its node has made it."
    )
    deleted = models.BooleanField(default=False, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["name", "id"]
        constraints = [
            models.UniqueConstraint(
                fields=["project", "name"],
                condition=Q(deleted=False),
                name="one_volume_a_name",
                violation_error_message="The project already has a volume of that name.",
            )
        ]

    def __str__(self) -> str:
        return self.name
