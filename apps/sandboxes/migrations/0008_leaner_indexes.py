from django.db import migrations, models

import apps.sandboxes.models.sandbox


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0003_login_attempts"),
        ("nodes", "0003_joining"),
        ("sandboxes", "0007_warm_pools"),
    ]

    operations = [
        migrations.AlterField(
            model_name="sandbox",
            name="ended_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AlterField(
            model_name="sandbox",
            name="node",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=apps.sandboxes.models.sandbox.protect_while_holding_room,
                related_name="sandboxes",
                to="nodes.node",
            ),
        ),
        migrations.AlterField(
            model_name="sandbox",
            name="start_by",
            field=models.DateTimeField(help_text="Or else it is deleted.", null=True),
        ),
        migrations.AddIndex(
            model_name="sandbox",
            index=models.Index(
                condition=models.Q(("start_by__isnull", False)), fields=["start_by"], name="sandbox_start_by"
            ),
        ),
        migrations.AddIndex(
            model_name="sandbox",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", False)), fields=["ended_at"], name="sandbox_end"
            ),
        ),
        migrations.AddIndex(
            model_name="sandbox",
            index=models.Index(
                condition=models.Q(("nominated_node__gt", "")), fields=["state"], name="sandbox_nominated"
            ),
        ),
    ]
