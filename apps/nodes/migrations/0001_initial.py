import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Node",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=253, unique=True)),
                ("token_digest", models.CharField(editable=False, max_length=64, unique=True)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("version", models.PositiveBigIntegerField(default=1, editable=False)),
                ("revision", models.PositiveBigIntegerField(default=1, editable=False)),
                ("labels", models.JSONField(blank=True, default=dict)),
                ("cordoned", models.BooleanField(default=False, help_text="It takes no new sandboxes.")),
                (
                    "drain_started_at",
                    models.DateTimeField(blank=True, help_text="Set until the drain ends.", null=True),
                ),
                (
                    "drain_forced",
                    models.BooleanField(default=False, help_text="It also evicts the users of volumes."),
                ),
                ("allocatable_cap", models.JSONField(default=dict, editable=False)),
                ("allocatable", models.JSONField(default=dict, help_text="What it offers, within the cap.")),
                (
                    "volume_bytes",
                    models.PositiveBigIntegerField(
                        default=0, help_text="Of its disk, set aside for volumes."
                    ),
                ),
                ("own_labels", models.JSONField(default=dict, editable=False)),
                ("architecture", models.CharField(blank=True, max_length=253)),
                (
                    "accelerator",
                    models.CharField(blank=True, help_text="`kvm`, or `tcg` for emulation.", max_length=8),
                ),
                ("accelerator_reason", models.TextField(blank=True)),
                ("hypervisor", models.CharField(blank=True, max_length=253)),
                (
                    "platform",
                    models.CharField(
                        blank=True, help_text="Saved state loads where this is the same.", max_length=253
                    ),
                ),
                ("capacity", models.JSONField(default=dict)),
                ("own_allocatable", models.JSONField(default=dict, editable=False)),
                ("vm_memory_cap", models.PositiveBigIntegerField(default=0)),
                ("max_starts", models.PositiveIntegerField(default=1)),
                (
                    "cpu_enforcement",
                    models.TextField(blank=True, help_text="Its kind of cgroups, or why it has none."),
                ),
                (
                    "address",
                    models.CharField(blank=True, help_text="Where it offers host ports.", max_length=45),
                ),
                ("gateway", models.CharField(blank=True, editable=False, max_length=253)),
                ("gateway_secret", models.CharField(blank=True, editable=False, max_length=253)),
                ("ready", models.BooleanField(default=False)),
                (
                    "reason",
                    models.CharField(
                        default="NotRegistered", help_text="Why it is ready, or not.", max_length=40
                    ),
                ),
                ("ready_changed_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("heartbeat_at", models.DateTimeField(null=True)),
                ("heartbeat_due_at", models.DateTimeField(editable=False, null=True)),
                ("used_cpu", models.PositiveBigIntegerField(default=0)),
                ("used_memory", models.PositiveBigIntegerField(default=0)),
                ("used_disk", models.PositiveBigIntegerField(default=0)),
                ("snapshots", models.JSONField(default=list)),
                ("sandbox_usage", models.JSONField(default=dict, editable=False)),
                ("memory_pressure_until", models.DateTimeField(editable=False, null=True)),
                ("disk_pressure_until", models.DateTimeField(editable=False, null=True)),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Taint",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.CharField(max_length=317)),
                ("value", models.CharField(blank=True, max_length=63)),
                (
                    "effect",
                    models.CharField(
                        choices=[
                            ("NoSchedule", "NoSchedule"),
                            ("PreferNoSchedule", "PreferNoSchedule"),
                            ("NoExecute", "NoExecute"),
                        ],
                        max_length=16,
                    ),
                ),
                ("added_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                (
                    "node",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="taints", to="nodes.node"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
                "constraints": [
                    models.UniqueConstraint(fields=("node", "key", "effect"), name="one_taint_an_effect")
                ],
            },
        ),
    ]
