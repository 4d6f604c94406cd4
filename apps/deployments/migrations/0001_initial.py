import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import apps.deployments.models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0002_default_project"),
    ]

    operations = [
        migrations.CreateModel(
            name="Deployment",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=253)),
                (
                    "host_id",
                    models.CharField(
                        default=apps.deployments.models.new_host_id,
                        editable=False,
                        max_length=20,
                        unique=True,
                    ),
                ),
                ("labels", models.JSONField(blank=True, default=dict)),
                ("annotations", models.JSONField(blank=True, default=dict)),
                ("replicas", models.PositiveIntegerField(default=1)),
                ("selector", models.JSONField(blank=True, default=dict)),
                ("sandbox", models.JSONField(help_text="What each replica is made from.")),
                (
                    "strategy",
                    models.CharField(
                        choices=[("RollingUpdate", "RollingUpdate"), ("Recreate", "Recreate")],
                        default="RollingUpdate",
                        max_length=16,
                    ),
                ),
                ("max_surge", models.JSONField(help_text='A count, or a share such as "25%".')),
                ("max_unavailable", models.JSONField(help_text='A count, or a share such as "25%".')),
                ("min_ready_seconds", models.PositiveIntegerField(default=0)),
                ("progress_deadline_seconds", models.PositiveIntegerField(default=600)),
                ("paused", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("version", models.PositiveBigIntegerField(default=0, editable=False)),
                ("revision", models.PositiveIntegerField(default=0, editable=False)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("Progressing", "Progressing"),
                            ("Complete", "Complete"),
                            ("Stalled", "Stalled"),
                            ("Paused", "Paused"),
                        ],
                        default="Progressing",
                        editable=False,
                        max_length=16,
                    ),
                ),
                ("message", models.TextField(blank=True, editable=False)),
                ("current_replicas", models.PositiveIntegerField(default=0, editable=False)),
                ("updated_replicas", models.PositiveIntegerField(default=0, editable=False)),
                ("ready_replicas", models.PositiveIntegerField(default=0, editable=False)),
                ("available_replicas", models.PositiveIntegerField(default=0, editable=False)),
                ("stalls_at", models.DateTimeField(editable=False, null=True)),
                (
                    "failures",
                    models.PositiveSmallIntegerField(default=0, editable=False, help_text="In a row."),
                ),
                ("failure", models.TextField(blank=True, editable=False)),
                ("retry_at", models.DateTimeField(editable=False, null=True)),
                ("due_at", models.DateTimeField(editable=False, null=True)),
                ("seen", models.JSONField(default=list, editable=False)),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="deployments",
                        to="accounts.project",
                    ),
                ),
            ],
            options={
                "ordering": ["name", "id"],
            },
        ),
        migrations.CreateModel(
            name="DeploymentEvent",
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
                    "deployment",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="events",
                        to="deployments.deployment",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Revision",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.PositiveIntegerField()),
                (
                    "hash",
                    models.CharField(
                        help_text="Its replicas have this as `pod-template-hash`.", max_length=16
                    ),
                ),
                ("sandbox", models.JSONField()),
                ("created_by", models.CharField(max_length=300)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "deployment",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="revisions",
                        to="deployments.deployment",
                    ),
                ),
            ],
            options={
                "ordering": ["number"],
            },
        ),
        migrations.CreateModel(
            name="Autoscaler",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=253)),
                ("deployment", models.CharField(max_length=253)),
                ("min_replicas", models.PositiveIntegerField(default=1)),
                ("max_replicas", models.PositiveIntegerField()),
                (
                    "target_utilization",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="Percent of the CPU request. With no target, it is 80.",
                        null=True,
                    ),
                ),
                ("target_millicores", models.PositiveIntegerField(blank=True, null=True)),
                ("scale_up_window", models.PositiveIntegerField(default=0, help_text="In seconds.")),
                ("scale_down_window", models.PositiveIntegerField(default=300, help_text="In seconds.")),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("replicas", models.PositiveIntegerField(editable=False, null=True)),
                ("utilization", models.PositiveIntegerField(editable=False, null=True)),
                (
                    "millicores",
                    models.PositiveIntegerField(
                        editable=False, help_text="The mean of a replica.", null=True
                    ),
                ),
                ("message", models.TextField(blank=True, editable=False)),
                ("recommendations", models.JSONField(default=list, editable=False)),
                ("due_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="autoscalers",
                        to="accounts.project",
                    ),
                ),
            ],
            options={
                "ordering": ["name", "id"],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("project", "name"),
                        name="one_autoscaler_a_name",
                        violation_error_message="The project already has an autoscaler of that name.",
                    ),
                    models.UniqueConstraint(
                        fields=("project", "deployment"),
                        name="one_autoscaler_a_deployment",
                        violation_error_message="Another autoscaler already scales that deployment.",
                    ),
                ],
            },
        ),
        migrations.AddConstraint(
            model_name="deployment",
            constraint=models.UniqueConstraint(
                fields=("project", "name"),
                name="one_deployment_a_name",
                violation_error_message="The project already has a deployment of that name.",
            ),
        ),
        migrations.AddConstraint(
            model_name="revision",
            constraint=models.UniqueConstraint(fields=("deployment", "number"), name="one_revision_a_number"),
        ),
    ]
