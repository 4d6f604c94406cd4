import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("sandboxes", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="SdkOptions",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("network", models.JSONField(default=dict, help_text="In the SDK's own words.")),
                ("allow_internet_access", models.BooleanField(null=True)),
                ("auto_pause_memory", models.BooleanField(default=True)),
                ("paused_without_memory", models.BooleanField(default=False)),
                (
                    "sandbox",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="sdk_options",
                        to="sandboxes.sandbox",
                    ),
                ),
            ],
            options={
                "verbose_name": "SDK options",
                "verbose_name_plural": "SDK options",
            },
        ),
    ]
