import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import apps.sandboxes.models.names
import apps.sandboxes.models.sandbox
import apps.sandboxes.models.volume


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0002_default_project"),
        ("nodes", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Blob",
            fields=[
                ("digest", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("size", models.PositiveBigIntegerField()),
                (
                    "verified_at",
                    models.DateTimeField(help_text="When its file last had this checksum.", null=True),
                ),
                ("used_at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
            ],
        ),
        migrations.CreateModel(
            name="PriorityClass",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=253, unique=True)),
                ("value", models.IntegerField()),
                (
                    "global_default",
                    models.BooleanField(default=False, help_text="For sandboxes that name no class."),
                ),
                (
                    "preemption_policy",
                    models.CharField(
                        choices=[("PreemptLowerPriority", "PreemptLowerPriority"), ("Never", "Never")],
                        default="PreemptLowerPriority",
                        max_length=24,
                    ),
                ),
                (
                    "terminate_if_pause_fails",
                    models.BooleanField(
                        default=False,
                        help_text="End a victim that cannot be paused, rather than look for another.",
                    ),
                ),
                ("description", models.CharField(blank=True, max_length=1000)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
            ],
            options={
                "verbose_name_plural": "priority classes",
                "ordering": ["name"],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("global_default", True)),
                        fields=("global_default",),
                        name="one_default_priority_class",
                        violation_error_message="Another priority class is already the global default.",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Sandbox",
            fields=[
                (
                    "id",
                    models.CharField(
                        default=apps.sandboxes.models.names.new_sandbox_id,
                        editable=False,
                        max_length=20,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("name", models.CharField(max_length=253)),
                ("labels", models.JSONField(default=dict)),
                ("annotations", models.JSONField(default=dict)),
                (
                    "owner",
                    models.CharField(
                        blank=True, help_text="Of a replica, such as `Deployment/web`.", max_length=300
                    ),
                ),
                (
                    "request",
                    models.JSONField(default=dict, help_text="What was asked for, without any default."),
                ),
                ("created_by", models.CharField(max_length=300)),
                ("idempotency_key", models.CharField(blank=True, max_length=255)),
                ("request_digest", models.CharField(blank=True, max_length=64)),
                ("command", models.JSONField(default=list)),
                ("env", models.JSONField(default=dict)),
                ("user", models.CharField(max_length=4096)),
                ("workdir", models.CharField(blank=True, max_length=4096)),
                ("requests", models.JSONField(default=dict)),
                ("limits", models.JSONField(default=dict)),
                (
                    "lifetime",
                    models.FloatField(help_text="In seconds, from its last start or its next.", null=True),
                ),
                (
                    "on_expiry",
                    models.CharField(
                        choices=[("Delete", "Delete"), ("Pause", "Pause")], default="Delete", max_length=8
                    ),
                ),
                ("auto_resume", models.BooleanField(default=False)),
                (
                    "paused_retention",
                    models.FloatField(help_text="In seconds. By default, the cluster's.", null=True),
                ),
                ("network", models.JSONField(default=dict)),
                ("network_changes", models.PositiveIntegerField(default=0)),
                ("public_ports", models.BooleanField(default=False)),
                ("placement", models.JSONField(default=dict)),
                ("scheduler_name", models.CharField(default="default-scheduler", max_length=253)),
                ("priority_class", models.CharField(blank=True, max_length=253)),
                ("priority", models.IntegerField(default=0)),
                ("preemption_policy", models.CharField(default="PreemptLowerPriority", max_length=24)),
                (
                    "on_eviction",
                    models.CharField(
                        choices=[("Pause", "Pause"), ("Terminate", "Terminate")],
                        default="Pause",
                        max_length=16,
                    ),
                ),
                (
                    "grace_period",
                    models.FloatField(
                        default=30, help_text="Seconds after SIGTERM, when the cluster ends it."
                    ),
                ),
                ("qos", models.CharField(default="Burstable", max_length=16)),
                (
                    "restart_policy",
                    models.CharField(
                        choices=[("Always", "Always"), ("OnFailure", "OnFailure"), ("Never", "Never")],
                        default="Never",
                        max_length=16,
                    ),
                ),
                ("probes", models.JSONField(default=dict)),
                ("mounts", models.JSONField(default=list)),
                ("version", models.PositiveBigIntegerField(default=1, help_text="Rises with every change.")),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("Pending", "Pending"),
                            ("Starting", "Starting"),
                            ("Running", "Running"),
                            ("Restarting", "Restarting"),
                            ("Pausing", "Pausing"),
                            ("Paused", "Paused"),
                            ("Terminating", "Terminating"),
                            ("Succeeded", "Succeeded"),
                            ("Failed", "Failed"),
                            ("Deleted", "Deleted"),
                        ],
                        default="Pending",
                        max_length=16,
                    ),
                ),
                ("reason", models.CharField(blank=True, max_length=40)),
                ("message", models.TextField(blank=True)),
                (
                    "suggestion",
                    models.TextField(blank=True, help_text="The smallest change that would let it run."),
                ),
                (
                    "ready_at",
                    models.DateTimeField(help_text="Since when it has been ready, if it is.", null=True),
                ),
                ("restarts", models.PositiveIntegerField(default=0)),
                ("quick_exits", models.PositiveSmallIntegerField(default=0, help_text="In a row.")),
                ("exit_code", models.PositiveSmallIntegerField(null=True)),
                (
                    "generation",
                    models.PositiveIntegerField(default=0, help_text="Rises with every placement."),
                ),
                ("address", models.CharField(blank=True, max_length=45)),
                (
                    "nominated_node",
                    models.CharField(
                        blank=True, help_text="Where it waits for victims to go.", max_length=253
                    ),
                ),
                (
                    "state_after_teardown",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("Pending", "Pending"),
                            ("Starting", "Starting"),
                            ("Running", "Running"),
                            ("Restarting", "Restarting"),
                            ("Pausing", "Pausing"),
                            ("Paused", "Paused"),
                            ("Terminating", "Terminating"),
                            ("Succeeded", "Succeeded"),
                            ("Failed", "Failed"),
                            ("Deleted", "Deleted"),
                        ],
                        max_length=16,
                    ),
                ),
                (
                    "graceful",
                    models.BooleanField(default=False, help_text="Its teardown begins with SIGTERM."),
                ),
                ("start_failures", models.PositiveSmallIntegerField(default=0)),
                ("avoided_nodes", models.JSONField(default=list)),
                ("pauses", models.PositiveIntegerField(default=0)),
                ("pause_failures", models.PositiveSmallIntegerField(default=0, help_text="In a row.")),
                ("terminate_unless_paused", models.BooleanField(default=False)),
                ("saved_state", models.JSONField(default=dict)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "start_by",
                    models.DateTimeField(db_index=True, help_text="Or else it is deleted.", null=True),
                ),
                ("placed_at", models.DateTimeField(null=True)),
                ("started_at", models.DateTimeField(null=True)),
                ("ended_at", models.DateTimeField(db_index=True, null=True)),
                ("expires_at", models.DateTimeField(null=True)),
                ("deadline", models.DateTimeField(db_index=True, null=True)),
                (
                    "blobs",
                    models.ManyToManyField(editable=False, related_name="sandboxes", to="sandboxes.blob"),
                ),
                (
                    "node",
                    models.ForeignKey(
                        null=True,
                        on_delete=apps.sandboxes.models.sandbox.protect_while_holding_room,
                        related_name="sandboxes",
                        to="nodes.node",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=apps.sandboxes.models.sandbox.protect_until_deleted,
                        related_name="sandboxes",
                        to="accounts.project",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "sandboxes",
                "ordering": ["created_at", "id"],
            },
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "type",
                    models.CharField(
                        choices=[("Normal", "Normal"), ("Warning", "Warning")], default="Normal", max_length=8
                    ),
                ),
                ("reason", models.CharField(max_length=40)),
                ("message", models.TextField()),
                (
                    "sandbox",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="events",
                        to="sandboxes.sandbox",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Template",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=253)),
                ("description", models.CharField(blank=True, max_length=1000)),
                ("architecture", models.CharField(default="amd64", editable=False, max_length=16)),
                (
                    "accelerator",
                    models.CharField(
                        blank=True,
                        choices=[("kvm", "kvm"), ("tcg", "tcg")],
                        help_text="Blank for any.",
                        max_length=8,
                    ),
                ),
                ("requests", models.JSONField(blank=True, default=dict)),
                ("limits", models.JSONField(default=dict)),
                (
                    "recipe",
                    models.JSONField(blank=True, default=dict, help_text="A change builds a new version."),
                ),
                ("last_number", models.PositiveIntegerField(default=0, editable=False)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "project",
                    models.ForeignKey(
                        blank=True,
                        help_text="With none, every project may use it.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="templates",
                        to="accounts.project",
                    ),
                ),
            ],
            options={
                "ordering": ["name", "id"],
            },
        ),
        migrations.AddField(
            model_name="sandbox",
            name="template",
            field=models.ForeignKey(
                on_delete=apps.sandboxes.models.sandbox.protect_until_deleted,
                related_name="sandboxes",
                to="sandboxes.template",
            ),
        ),
        migrations.CreateModel(
            name="TemplateVersion",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.PositiveIntegerField()),
                (
                    "state",
                    models.CharField(
                        choices=[("Building", "Building"), ("Ready", "Ready"), ("Failed", "Failed")],
                        default="Building",
                        max_length=8,
                    ),
                ),
                ("reason", models.CharField(blank=True, help_text="Why it failed.", max_length=40)),
                ("message", models.TextField(blank=True)),
                (
                    "image",
                    models.CharField(
                        blank=True, help_text="The SHA-256 of its root, or `base`.", max_length=64
                    ),
                ),
                (
                    "key",
                    models.CharField(blank=True, help_text="What nodes call its snapshots.", max_length=16),
                ),
                ("env", models.JSONField(default=dict)),
                ("user", models.CharField(default="root", max_length=4096)),
                (
                    "workdir",
                    models.CharField(blank=True, help_text="Blank for the user's home.", max_length=4096),
                ),
                ("entrypoint", models.JSONField(default=list)),
                ("arguments", models.JSONField(default=list)),
                (
                    "start",
                    models.JSONField(
                        default=dict, help_text="Its `command`, `readiness` and `timeout`, if it has one."
                    ),
                ),
                ("created_by", models.CharField(max_length=300)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "blobs",
                    models.ManyToManyField(
                        editable=False, related_name="template_versions", to="sandboxes.blob"
                    ),
                ),
                (
                    "template",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="versions",
                        to="sandboxes.template",
                    ),
                ),
            ],
            options={
                "ordering": ["number"],
            },
        ),
        migrations.CreateModel(
            name="Snapshot",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=253)),
                (
                    "state",
                    models.CharField(
                        choices=[("Saving", "Saving"), ("Ready", "Ready"), ("Failed", "Failed")],
                        default="Saving",
                        max_length=8,
                    ),
                ),
                ("message", models.TextField(blank=True)),
                ("inherited", models.JSONField(help_text="The fields that a sandbox made from it gets.")),
                ("saved_state", models.JSONField(default=dict)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "expires_at",
                    models.DateTimeField(help_text="Set for one that a fork needs for a moment.", null=True),
                ),
                (
                    "blobs",
                    models.ManyToManyField(editable=False, related_name="snapshots", to="sandboxes.blob"),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="snapshots",
                        to="accounts.project",
                    ),
                ),
                (
                    "source",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="snapshots",
                        to="sandboxes.sandbox",
                    ),
                ),
                (
                    "template",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="saved_snapshots",
                        to="sandboxes.template",
                    ),
                ),
                (
                    "template_version",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="saved_snapshots",
                        to="sandboxes.templateversion",
                    ),
                ),
            ],
            options={
                "ordering": ["created_at", "id"],
            },
        ),
        migrations.AddField(
            model_name="sandbox",
            name="template_version",
            field=models.ForeignKey(
                on_delete=apps.sandboxes.models.sandbox.protect_until_deleted,
                related_name="sandboxes",
                to="sandboxes.templateversion",
            ),
        ),
        migrations.CreateModel(
            name="Build",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("recipe", models.JSONField()),
                ("log", models.TextField(blank=True)),
                (
                    "attempt",
                    models.PositiveIntegerField(
                        default=0, help_text="Only the builder that has the newest may write."
                    ),
                ),
                ("interruptions", models.PositiveSmallIntegerField(default=0)),
                ("is_claimed", models.BooleanField(default=False)),
                (
                    "due_at",
                    models.DateTimeField(
                        db_index=True,
                        help_text="When it may begin or be tried again, or when its builder is given up.",
                        null=True,
                    ),
                ),
                (
                    "version",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="build",
                        to="sandboxes.templateversion",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Volume",
            fields=[
                (
                    "id",
                    models.CharField(
                        default=apps.sandboxes.models.names.new_volume_id,
                        editable=False,
                        max_length=20,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("name", models.CharField(max_length=253)),
                ("labels", models.JSONField(blank=True, default=dict)),
                ("size", models.PositiveBigIntegerField(help_text="In bytes.")),
                (
                    "used",
                    models.PositiveBigIntegerField(
                        editable=False, help_text="Null until its node has made it.", null=True
                    ),
                ),
                ("deleted", models.BooleanField(default=False, editable=False)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "node",
                    models.ForeignKey(
                        blank=True,
                        editable=False,
                        null=True,
                        on_delete=apps.sandboxes.models.volume.protect_while_wanted,
                        related_name="volumes",
                        to="nodes.node",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        null=True,
                        on_delete=apps.sandboxes.models.volume.protect_until_erased,
                        related_name="volumes",
                        to="accounts.project",
                    ),
                ),
            ],
            options={
                "ordering": ["name", "id"],
            },
        ),
        migrations.AddField(
            model_name="sandbox",
            name="volumes",
            field=models.ManyToManyField(editable=False, related_name="sandboxes", to="sandboxes.volume"),
        ),
        migrations.CreateModel(
            name="RegistryLogin",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("registry", models.CharField(max_length=253)),
                ("username", models.CharField(max_length=253)),
                ("password", models.TextField(editable=False)),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="registry_logins",
                        to="accounts.project",
                    ),
                ),
            ],
            options={
                "ordering": ["registry", "id"],
                "constraints": [
                    models.UniqueConstraint(fields=("project", "registry"), name="one_login_a_registry")
                ],
            },
        ),
        migrations.AddConstraint(
            model_name="template",
            constraint=models.UniqueConstraint(
                fields=("project", "name"),
                name="one_template_a_name",
                violation_error_message="The project already has a template of that name.",
            ),
        ),
        migrations.AddConstraint(
            model_name="template",
            constraint=models.UniqueConstraint(
                condition=models.Q(("project", None)),
                fields=("name",),
                name="one_shared_template_a_name",
                violation_error_message="There already is a shared template of that name.",
            ),
        ),
        migrations.AddConstraint(
            model_name="templateversion",
            constraint=models.UniqueConstraint(fields=("template", "number"), name="one_version_a_number"),
        ),
        migrations.AddConstraint(
            model_name="snapshot",
            constraint=models.UniqueConstraint(fields=("project", "name"), name="one_snapshot_a_name"),
        ),
        migrations.AddConstraint(
            model_name="volume",
            constraint=models.UniqueConstraint(
                condition=models.Q(("deleted", False)),
                fields=("project", "name"),
                name="one_volume_a_name",
                violation_error_message="The project already has a volume of that name.",
            ),
        ),
        migrations.AddIndex(
            model_name="sandbox",
            index=models.Index(fields=["state", "-priority", "created_at"], name="sandbox_queue"),
        ),
        migrations.AddIndex(
            model_name="sandbox",
            index=models.Index(fields=["node", "state"], name="sandbox_node_state"),
        ),
        migrations.AddIndex(
            model_name="sandbox",
            index=models.Index(fields=["state", "expires_at"], name="sandbox_expiry"),
        ),
        migrations.AddIndex(
            model_name="sandbox",
            index=models.Index(fields=["created_at", "id"], name="sandbox_age"),
        ),
        migrations.AddIndex(
            model_name="sandbox",
            index=models.Index(fields=["project", "owner"], name="sandbox_owner"),
        ),
        migrations.AddConstraint(
            model_name="sandbox",
            constraint=models.UniqueConstraint(
                condition=models.Q(("state", "Deleted"), _negated=True),
                fields=("project", "name"),
                name="one_sandbox_a_name",
            ),
        ),
        migrations.AddConstraint(
            model_name="sandbox",
            constraint=models.UniqueConstraint(
                condition=models.Q(("idempotency_key", ""), _negated=True),
                fields=("project", "idempotency_key"),
                name="one_sandbox_a_key",
            ),
        ),
        migrations.AddConstraint(
            model_name="sandbox",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("node__isnull", False),
                    models.Q(
                        ("state__in", ("Starting", "Running", "Restarting", "Pausing", "Terminating")),
                        _negated=True,
                    ),
                    _connector="OR",
                ),
                name="room_is_on_a_node",
            ),
        ),
    ]
