from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0004_project_names"),
        ("nodes", "0006_cpu_saturated"),
        ("sandboxes", "0013_labels_of_volumes"),
    ]

    operations = [
        migrations.AddField(
            model_name="sandbox",
            name="tried_in",
            field=models.PositiveBigIntegerField(
                editable=False,
                help_text="The commit in which a scheduler left it waiting. Any change ends this.",
                null=True,
            ),
        ),
        migrations.AddIndex(
            model_name="sandbox",
            index=models.Index(fields=["project", "state", "created_at", "id"], name="sandbox_age_in_state"),
        ),
        migrations.AddIndex(
            model_name="sandbox",
            index=models.Index(
                condition=models.Q(("state", "Pending")),
                fields=["state", "tried_in", "-priority", "created_at"],
                name="sandbox_untried",
            ),
        ),
        migrations.AddIndex(
            model_name="sandbox",
            index=models.Index(
                condition=models.Q(
                    models.Q(("started_at__isnull", False), ("state", "Paused"), _connector="OR"),
                    models.Q(("state", "Deleted"), _negated=True),
                ),
                fields=["project", "created_at", "id"],
                name="sandbox_has_run",
            ),
        ),
        migrations.AddIndex(
            model_name="sandbox",
            index=models.Index(
                condition=models.Q(("state", "Pending")),
                fields=["project", "state", "-priority", "created_at"],
                name="sandbox_queue_in_project",
            ),
        ),
    ]
