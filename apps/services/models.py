import secrets

from django.db import models

from apps.accounts.models import Project
from apps.nodes.models import Node
from apps.sandboxes.models import Sandbox
from cubespec import peers

# Services have the lower half of the range, and sandboxes the upper.
SERVICE_RANGE, SANDBOX_RANGE = peers.RANGE.subnets()


def new_service_address() -> str:
    return str(SERVICE_RANGE[1 + secrets.randbelow(SERVICE_RANGE.num_addresses - 2)])


def new_sandbox_address() -> str:
    return str(SANDBOX_RANGE[1 + secrets.randbelow(SANDBOX_RANGE.num_addresses - 2)])


class Service(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="services")
    name = models.CharField(max_length=63)
    labels = models.JSONField(default=dict, blank=True)
    annotations = models.JSONField(default=dict, blank=True)
    selector = models.JSONField(default=dict, blank=True)
    ports = models.JSONField(default=list, blank=True)
    headless = models.BooleanField(default=False, help_text="Its name gives the address of each sandbox.")
    session_affinity = models.BooleanField(default=False, help_text="Each caller keeps to one sandbox.")
    publish_not_ready = models.BooleanField(default=False, help_text="Sandboxes count before they are ready.")
    address = models.CharField(max_length=15, default=new_service_address, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["name", "id"]
        constraints = [
            models.UniqueConstraint(
                fields=["project", "name"],
                name="one_service_a_name",
                violation_error_message="The project already has a service of that name.",
            ),
            models.UniqueConstraint(fields=["project", "address"], name="one_service_an_address"),
        ]

    def __str__(self) -> str:
        return self.name


class SandboxAddress(models.Model):
    """Made when a sandbox's name is first looked up. It stays the same wherever the sandbox runs."""

    sandbox = models.OneToOneField(Sandbox, models.CASCADE, primary_key=True, related_name="+")
    project = models.ForeignKey(Project, models.CASCADE, related_name="+", db_index=False)
    address = models.CharField(max_length=15, default=new_sandbox_address)

    class Meta:
        verbose_name_plural = "sandbox addresses"
        constraints = [models.UniqueConstraint(fields=["project", "address"], name="one_sandbox_an_address")]

    def __str__(self) -> str:
        return self.address


class Peer(models.Model):
    """Where a node takes other nodes' connections, as it last said."""

    node = models.OneToOneField(Node, models.CASCADE, primary_key=True, related_name="peer")
    host = models.CharField(max_length=253)
    port = models.PositiveIntegerField()
    certificate = models.TextField(editable=False)
    secret = models.CharField(max_length=253, editable=False)

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"
