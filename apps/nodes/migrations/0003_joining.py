from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("nodes", "0002_usage_samples"),
    ]

    operations = [
        migrations.CreateModel(
            name="ClusterIdentity",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("certificate", models.TextField()),
                ("key", models.TextField(editable=False)),
            ],
            options={
                "verbose_name_plural": "cluster identity",
            },
        ),
        migrations.CreateModel(
            name="JoinToken",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("digest", models.CharField(editable=False, max_length=64, unique=True)),
                (
                    "name",
                    models.CharField(blank=True, help_text="Of the one node that it is for.", max_length=253),
                ),
                ("created_by", models.CharField(max_length=300)),
                ("expires_at", models.DateTimeField()),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.AddField(
            model_name="node",
            name="certificate",
            field=models.TextField(
                blank=True, editable=False, help_text="Pinned at its join. A local node has none."
            ),
        ),
    ]
