import base64
import secrets

from django.db import models
from django.db.models import Q
from django.utils import timezone

from apps.accounts.models import Project
from apps.common.encryption import EncryptedField, keys


def new_secret() -> str:
    return keys().encrypt(f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}")


def new_message_id() -> str:
    return f"msg_{secrets.token_hex(16)}"


class Webhook(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="webhooks")
    name = models.CharField(max_length=253)
    url = models.CharField("URL", max_length=2000)
    events = models.JSONField(default=list)
    selector = models.JSONField(default=dict, blank=True, help_text="Only for objects with these labels.")
    paused = models.BooleanField(default=False, help_text="Its deliveries wait meanwhile.")
    secret = EncryptedField(editable=False)
    previous_secret = EncryptedField(blank=True, editable=False)
    renewed_at = models.DateTimeField(null=True, editable=False, help_text="When its secret last was.")
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["name", "id"]
        constraints = [
            models.UniqueConstraint(
                fields=["project", "name"],
                name="one_webhook_a_name",
                violation_error_message="The project already has a webhook of that name.",
            )
        ]

    def __str__(self) -> str:
        return self.name


class Delivery(models.Model):
    """One event for one webhook. It is written in the transaction of the change that it tells of."""

    class State(models.TextChoices):
        PENDING = "Pending"
        DELIVERED = "Delivered"
        FAILED = "Failed"

    # No constraint, so that a sandbox's change never fails because a webhook is being deleted.
    webhook = models.ForeignKey(Webhook, models.CASCADE, related_name="deliveries", db_constraint=False)
    message_id = models.CharField(max_length=40, default=new_message_id)
    event = models.CharField(max_length=40)
    payload = models.JSONField()
    state = models.CharField(max_length=16, choices=State, default=State.PENDING)
    due_at = models.DateTimeField(null=True, default=timezone.now, help_text="Of its next attempt.")
    failures = models.PositiveSmallIntegerField(default=0, help_text="Since it was last asked for.")
    attempts = models.JSONField(default=list, help_text="The last ones, with their answers.")
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        ordering = ["-id"]
        verbose_name_plural = "deliveries"
        indexes = [
            models.Index(fields=["webhook", "due_at"], condition=Q(due_at__isnull=False), name="delivery_due")
        ]

    def __str__(self) -> str:
        return f"{self.event} ({self.message_id})"

    @property
    def project(self) -> Project:
        return self.webhook.project
