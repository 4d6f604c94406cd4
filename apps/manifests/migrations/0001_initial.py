import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("deployments", "0001_initial"),
        ("nodes", "0001_initial"),
        ("sandboxes", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="LastApplied",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "stated",
                    models.JSONField(
                        help_text="Each field that it stated, with the keys of labels and annotations."
                    ),
                ),
                (
                    "deployment",
                    models.OneToOneField(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="deployments.deployment",
                    ),
                ),
                (
                    "node",
                    models.OneToOneField(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="nodes.node",
                    ),
                ),
                (
                    "sandbox",
                    models.OneToOneField(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="sandboxes.sandbox",
                    ),
                ),
                (
                    "volume",
                    models.OneToOneField(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="sandboxes.volume",
                    ),
                ),
            ],
            options={
                "verbose_name": "last applied manifest",
            },
        ),
    ]
