from typing import Any

import django.db.models.deletion
from django.db import migrations, models
from django.db.models.fields.json import KT
from django.db.models.functions import Cast, Coalesce


def copy_amounts(apps: Any, schema_editor: Any) -> None:
    def amount(column: str, resource: str) -> Coalesce:
        return Coalesce(Cast(KT(f"{column}__{resource}"), models.BigIntegerField()), 0)

    apps.get_model("sandboxes", "Sandbox").objects.update(
        cpu_request=amount("requests", "cpu"),
        memory_request=amount("requests", "memory"),
        cpu_limit=amount("limits", "cpu"),
        memory_limit=amount("limits", "memory"),
        disk_limit=amount("limits", "ephemeral-storage"),
    )


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0003_login_attempts"),
        ("nodes", "0002_usage_samples"),
        ("sandboxes", "0002_built_in_templates"),
    ]

    operations = [
        migrations.CreateModel(
            name="Quota",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "cpu",
                    models.PositiveBigIntegerField(
                        blank=True, help_text="Requested, in millicores.", null=True
                    ),
                ),
                (
                    "memory",
                    models.PositiveBigIntegerField(blank=True, help_text="Requested, in bytes.", null=True),
                ),
                (
                    "cpu_limits",
                    models.PositiveBigIntegerField(blank=True, help_text="In millicores.", null=True),
                ),
                (
                    "memory_limits",
                    models.PositiveBigIntegerField(blank=True, help_text="In bytes.", null=True),
                ),
                (
                    "disk",
                    models.PositiveBigIntegerField(
                        blank=True, help_text="Sandboxes' limits and volumes' sizes, in bytes.", null=True
                    ),
                ),
                (
                    "sandboxes",
                    models.PositiveBigIntegerField(
                        blank=True, help_text="Those that have not ended.", null=True
                    ),
                ),
                (
                    "priority_classes",
                    models.JSONField(
                        blank=True,
                        help_text="The names that it may use beside the default. Null allows all.",
                        null=True,
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.AddField(
            model_name="sandbox",
            name="cpu_limit",
            field=models.PositiveBigIntegerField(default=0, editable=False),
        ),
        migrations.AddField(
            model_name="sandbox",
            name="cpu_request",
            field=models.PositiveBigIntegerField(default=0, editable=False),
        ),
        migrations.AddField(
            model_name="sandbox",
            name="disk_limit",
            field=models.PositiveBigIntegerField(default=0, editable=False),
        ),
        migrations.AddField(
            model_name="sandbox",
            name="memory_limit",
            field=models.PositiveBigIntegerField(default=0, editable=False),
        ),
        migrations.AddField(
            model_name="sandbox",
            name="memory_request",
            field=models.PositiveBigIntegerField(default=0, editable=False),
        ),
        migrations.AddIndex(
            model_name="sandbox",
            index=models.Index(
                fields=[
                    "state",
                    "project",
                    "cpu_request",
                    "memory_request",
                    "cpu_limit",
                    "memory_limit",
                    "disk_limit",
                ],
                name="sandbox_totals",
            ),
        ),
        migrations.AddField(
            model_name="quota",
            name="project",
            field=models.OneToOneField(
                on_delete=django.db.models.deletion.CASCADE, related_name="quota", to="accounts.project"
            ),
        ),
        migrations.RunPython(copy_amounts, migrations.RunPython.noop),
    ]
