from django.db import models
from django.utils import timezone

from cubespec.resources import CPU, DISK, MEMORY, Resources


class Node(models.Model):
    name = models.CharField(max_length=253, unique=True)
    token_digest = models.CharField(max_length=64, unique=True, editable=False)
    certificate = models.TextField(
        blank=True, editable=False, help_text="Pinned at its join. A local node has none."
    )
    created_at = models.DateTimeField(auto_now_add=True)
    version = models.PositiveBigIntegerField(default=1, editable=False)
    # Rises with every change that a scheduler must see, here or in a sandbox that holds room here.
    revision = models.PositiveBigIntegerField(default=1, editable=False)

    labels = models.JSONField(default=dict, blank=True)
    cordoned = models.BooleanField(default=False, help_text="It takes no new sandboxes.")
    drain_started_at = models.DateTimeField(null=True, blank=True, help_text="Set until the drain ends.")
    drain_forced = models.BooleanField(default=False, help_text="It also evicts the users of volumes.")
    allocatable_cap = models.JSONField(default=dict, editable=False)
    allocatable = models.JSONField(default=dict, help_text="What it offers, within the cap.")
    volume_bytes = models.PositiveBigIntegerField(default=0, help_text="Of its disk, set aside for volumes.")

    # As the node registered.
    own_labels = models.JSONField(default=dict, editable=False)
    architecture = models.CharField(max_length=253, blank=True)
    accelerator = models.CharField(max_length=8, blank=True, help_text="`kvm`, or `tcg` for emulation.")
    accelerator_reason = models.TextField(blank=True)
    hypervisor = models.CharField(max_length=253, blank=True)
    software_version = models.CharField(max_length=40, blank=True, help_text="Of its CubeWeb.")
    platform = models.CharField(max_length=253, blank=True, help_text="What its new VMs run on.")
    # The CPU features and VM shapes that it can give saved state. The first release's nodes do not say.
    support = models.JSONField(null=True, editable=False)
    cpu_notice = models.TextField(blank=True, help_text="What its guests' CPU lacks.")
    capacity = models.JSONField(default=dict)
    own_allocatable = models.JSONField(default=dict, editable=False)
    vm_memory_cap = models.PositiveBigIntegerField(default=0)
    max_starts = models.PositiveIntegerField(default=1)
    cpu_enforcement = models.TextField(blank=True, help_text="Its kind of cgroups, or why it has none.")
    address = models.CharField(max_length=45, blank=True, help_text="Where it offers host ports.")
    gateway = models.CharField(max_length=253, blank=True, editable=False)
    gateway_secret = models.CharField(max_length=253, blank=True, editable=False)
    trusts = models.JSONField(default=list, editable=False)  # Fingerprints of the cluster's certificates.

    # From its heartbeats.
    ready = models.BooleanField(default=False)
    reason = models.CharField(max_length=40, default="NotRegistered", help_text="Why it is ready, or not.")
    ready_changed_at = models.DateTimeField(default=timezone.now)
    heartbeat_at = models.DateTimeField(null=True)
    heartbeat_due_at = models.DateTimeField(null=True, editable=False)
    used_cpu = models.PositiveBigIntegerField(default=0)
    used_memory = models.PositiveBigIntegerField(default=0)
    used_disk = models.PositiveBigIntegerField(default=0)
    snapshots = models.JSONField(default=list)
    sandbox_usage = models.JSONField(default=dict, editable=False)  # By id: `cpu`, `memory` and disk.
    sandbox_consumption = models.JSONField(default=dict, editable=False)  # By id, each a `Consumption`.
    memory_pressure_until = models.DateTimeField(null=True, editable=False)
    disk_pressure_until = models.DateTimeField(null=True, editable=False)
    cpu_saturated = models.BooleanField(default=False, help_text="It takes no new starts until it has eased.")

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def usage(self) -> Resources:
        return {CPU: self.used_cpu, MEMORY: self.used_memory, DISK: self.used_disk}


class Taint(models.Model):
    class Effect(models.TextChoices):
        NO_SCHEDULE = "NoSchedule", "NoSchedule"
        PREFER_NO_SCHEDULE = "PreferNoSchedule", "PreferNoSchedule"
        NO_EXECUTE = "NoExecute", "NoExecute"

    node = models.ForeignKey(Node, models.CASCADE, related_name="taints")
    key = models.CharField(max_length=317)
    value = models.CharField(max_length=63, blank=True)
    effect = models.CharField(max_length=16, choices=Effect)
    added_at = models.DateTimeField(default=timezone.now, editable=False)

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["node", "key", "effect"], name="one_taint_an_effect")]

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


class UsageSample(models.Model):
    node = models.ForeignKey(Node, models.CASCADE, related_name="samples")
    at = models.DateTimeField(db_index=True)
    cpu = models.PositiveBigIntegerField(help_text="In millicores.")
    memory = models.PositiveBigIntegerField(help_text="In bytes.")
    disk = models.PositiveBigIntegerField(help_text="In bytes.")

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"usage at {self.at:%H:%M:%S}"


class JoinToken(models.Model):
    digest = models.CharField(max_length=64, unique=True, editable=False)
    name = models.CharField(max_length=253, blank=True, help_text="Of the one node that it is for.")
    created_by = models.CharField(max_length=300)
    expires_at = models.DateTimeField()

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"for {self.name or 'a new node'}"


class ClusterIdentity(models.Model):
    """One row: the certificate that nodes pin, and its key."""

    certificate = models.TextField()
    key = models.TextField(editable=False)
    next_certificate = models.TextField(blank=True, help_text="It takes over once every node trusts it.")
    next_key = models.TextField(blank=True, editable=False)
    previous_certificate = models.TextField(
        blank=True, help_text="Trusted for a moment after it was replaced."
    )
    replaced_at = models.DateTimeField(null=True)

    class Meta:
        verbose_name_plural = "cluster identity"

    def __str__(self) -> str:
        return "the cluster's certificate"
