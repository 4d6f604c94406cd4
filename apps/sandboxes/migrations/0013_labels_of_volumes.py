from typing import Any

from django.db import migrations


def mend_labels(apps: Any, schema_editor: Any) -> None:
    """Django admin could store an empty list, or other JSON that holds no label."""
    volumes = apps.get_model("sandboxes", "Volume").objects
    faulty = [pk for pk, labels in volumes.values_list("pk", "labels") if not isinstance(labels, dict)]
    volumes.filter(pk__in=faulty).update(labels={})


class Migration(migrations.Migration):
    dependencies = [("sandboxes", "0012_ids_of_versions")]
    operations = [migrations.RunPython(mend_labels, migrations.RunPython.noop)]
