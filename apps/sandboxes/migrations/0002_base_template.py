from typing import Any

from django.db import migrations


def add_base_template(apps: Any, schema_editor: Any) -> None:
    apps.get_model("sandboxes", "Template").objects.get_or_create(
        name="base",
        defaults={
            "description": "Debian 12 with bash, python3, pip, venv, git, curl and sudo",
            "requests": {"cpu": 10, "memory": 128 << 20},
            "limits": {"cpu": 1000, "memory": 512 << 20, "ephemeral-storage": 4 << 30},
        },
    )


class Migration(migrations.Migration):
    dependencies = [("sandboxes", "0001_initial")]
    operations = [migrations.RunPython(add_base_template, migrations.RunPython.noop)]
