import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("nodes", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="UsageSample",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField(db_index=True)),
                ("cpu", models.PositiveBigIntegerField(help_text="In millicores.")),
                ("memory", models.PositiveBigIntegerField(help_text="In bytes.")),
                ("disk", models.PositiveBigIntegerField(help_text="In bytes.")),
                (
                    "node",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="samples", to="nodes.node"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
    ]
