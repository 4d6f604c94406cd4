from typing import Any

from django.db import migrations, models


def give_base_a_pool(apps: Any, schema_editor: Any) -> None:
    base = apps.get_model("sandboxes", "Template").objects.filter(name="base", project=None)
    base.update(pool_min=2, pool_max=8)


class Migration(migrations.Migration):
    dependencies = [
        ("sandboxes", "0006_queued_at_and_template_format"),
    ]

    operations = [
        migrations.AddField(
            model_name="template",
            name="pool_max",
            field=models.PositiveIntegerField(default=0, editable=False, help_text="The same, under demand."),
        ),
        migrations.AddField(
            model_name="template",
            name="pool_min",
            field=models.PositiveIntegerField(
                default=0, editable=False, help_text="Spare clones on each node."
            ),
        ),
        migrations.RunPython(give_base_a_pool, migrations.RunPython.noop),
    ]
