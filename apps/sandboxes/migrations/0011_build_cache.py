import uuid

import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0003_login_attempts"),
        ("sandboxes", "0010_docker_template"),
    ]

    operations = [
        migrations.CreateModel(
            name="LayerIndex",
            fields=[
                (
                    "blob",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="sandboxes.blob",
                    ),
                ),
                ("data", models.BinaryField()),
            ],
        ),
        migrations.AddField(
            model_name="build",
            name="asked_at",
            field=models.DateTimeField(
                default=django.utils.timezone.now, help_text="Anew when it is tried after a failure."
            ),
        ),
        migrations.AddField(
            model_name="build",
            name="failed_step",
            field=models.CharField(blank=True, help_text="In the E2B SDK's words.", max_length=40),
        ),
        migrations.AddField(
            model_name="build",
            name="finished_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="build",
            name="has_steps",
            field=models.BooleanField(default=True, help_text="Those without queue apart."),
        ),
        migrations.AddField(
            model_name="build",
            name="is_lookup",
            field=models.BooleanField(
                default=False, help_text="Its version goes if the image has not changed."
            ),
        ),
        migrations.AddField(
            model_name="build",
            name="login",
            field=models.JSONField(
                default=dict, editable=False, help_text="For its registry, until the build ends."
            ),
        ),
        migrations.AddField(
            model_name="build",
            name="parents",
            field=models.JSONField(
                default=dict, help_text="For each template that its Dockerfile names, a version."
            ),
        ),
        migrations.AddField(
            model_name="build",
            name="uses_cache",
            field=models.BooleanField(default=True),
        ),
        migrations.AddField(
            model_name="templateversion",
            name="build_settings",
            field=models.JSONField(
                default=dict,
                editable=False,
                help_text="The `user` and `shell` of steps that are built on it.",
            ),
        ),
        migrations.AddField(
            model_name="templateversion",
            name="layers",
            field=models.JSONField(default=list, help_text="The SHA-256 of each layer above its image."),
        ),
        migrations.AddField(
            model_name="templateversion",
            name="limits",
            field=models.JSONField(
                default=dict, editable=False, help_text="Each replaces that of its template."
            ),
        ),
        migrations.AddField(
            model_name="templateversion",
            name="tags",
            field=models.JSONField(default=dict, editable=False, help_text="Each tag, and when it got it."),
        ),
        migrations.AddField(
            model_name="templateversion",
            name="uid",
            field=models.UUIDField(default=uuid.uuid4, editable=False, help_text="The E2B SDK's build id."),
        ),
        migrations.CreateModel(
            name="CachedStep",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.CharField(max_length=64)),
                (
                    "layers",
                    models.JSONField(
                        default=list, help_text="The root after the step, the lowest layer first."
                    ),
                ),
                (
                    "config",
                    models.JSONField(default=dict, help_text="The settings of an image that was pulled."),
                ),
                ("finished_at", models.DateTimeField(null=True)),
                ("used_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "failure",
                    models.JSONField(default=dict, help_text="For the builds that were waiting for it."),
                ),
                ("failed_at", models.DateTimeField(null=True)),
                ("blobs", models.ManyToManyField(related_name="cached_steps", to="sandboxes.blob")),
                (
                    "holder",
                    models.ForeignKey(
                        help_text="It is running the step now.",
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="held_steps",
                        to="sandboxes.build",
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        help_text="With none, of shared templates.",
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="accounts.project",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="build",
            name="waits_for",
            field=models.ForeignKey(
                help_text="Another build is running it.",
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to="sandboxes.cachedstep",
            ),
        ),
        migrations.CreateModel(
            name="Upload",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "alias",
                    models.CharField(
                        help_text="The E2B SDK's hash of the files, or the digest.", max_length=128
                    ),
                ),
                ("used_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "blob",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="sandboxes.blob"
                    ),
                ),
                (
                    "project",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="accounts.project"
                    ),
                ),
            ],
        ),
        migrations.AddConstraint(
            model_name="cachedstep",
            constraint=models.UniqueConstraint(fields=("project", "key"), name="one_step_a_key"),
        ),
        migrations.AddConstraint(
            model_name="cachedstep",
            constraint=models.UniqueConstraint(
                condition=models.Q(("project", None)), fields=("key",), name="one_shared_step_a_key"
            ),
        ),
        migrations.AddConstraint(
            model_name="upload",
            constraint=models.UniqueConstraint(fields=("project", "alias"), name="one_upload_an_alias"),
        ),
    ]
