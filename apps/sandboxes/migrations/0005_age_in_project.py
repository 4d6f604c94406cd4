from django.db import migrations, models

import apps.sandboxes.models.sandbox


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0003_login_attempts"),
        ("nodes", "0002_usage_samples"),
        ("sandboxes", "0004_events_by_project"),
    ]

    operations = [
        migrations.AlterField(
            model_name="sandbox",
            name="project",
            field=models.ForeignKey(
                db_index=False,
                on_delete=apps.sandboxes.models.sandbox.protect_until_deleted,
                related_name="sandboxes",
                to="accounts.project",
            ),
        ),
        migrations.AddIndex(
            model_name="sandbox",
            index=models.Index(fields=["project", "created_at", "id"], name="sandbox_age_in_project"),
        ),
    ]
