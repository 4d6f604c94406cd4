from typing import Any

from django.db import migrations


def state_versions(apps: Any, schema_editor: Any) -> None:
    apps.get_model("nodes", "Node").objects.exclude(platform="").update(software_version="0.1.0")


class Migration(migrations.Migration):
    dependencies = [("nodes", "0004_versions_and_support")]
    operations = [migrations.RunPython(state_versions, migrations.RunPython.noop)]
