from typing import Any

from django.db import migrations, models
from django.db.models.functions import Cast

KINDS = {
    "sandbox": "sandboxes.sandbox",
    "deployment": "deployments.deployment",
    "volume": "sandboxes.volume",
    "node": "nodes.node",
}


def copy_keys(apps: Any, schema_editor: Any) -> None:
    rows = apps.get_model("manifests", "LastApplied").objects
    for column, kind in KINDS.items():
        rows.exclude(**{column: None}).update(kind=kind, key=Cast(f"{column}_id", models.CharField()))


def forget_all(apps: Any, schema_editor: Any) -> None:
    """On the way back the references are gone. The next apply of each manifest records it again."""
    apps.get_model("manifests", "LastApplied").objects.all().delete()


class Migration(migrations.Migration):
    dependencies = [("manifests", "0002_mark_pods")]
    operations = [
        migrations.AddField(
            model_name="lastapplied",
            name="kind",
            field=models.CharField(
                default="", help_text="The object's model, such as `sandboxes.volume`.", max_length=100
            ),
            preserve_default=False,
        ),
        migrations.AddField(
            model_name="lastapplied",
            name="key",
            field=models.CharField(default="", help_text="The object's primary key.", max_length=40),
            preserve_default=False,
        ),
        migrations.RunPython(copy_keys, forget_all),
    ]
