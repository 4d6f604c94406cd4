import hashlib
from typing import Any

from django.db import migrations

INTERPRETER = {
    "start": ["python3", "-m", "cubeweb_interpreter"],
    "readiness": {"httpGet": {"port": 49999, "path": "/health"}, "timeoutSeconds": 10},
}


def add_built_in_templates(apps: Any, schema_editor: Any) -> None:
    templates = apps.get_model("sandboxes", "Template").objects
    base, _ = templates.get_or_create(
        name="base",
        project=None,
        defaults={
            "description": "Debian 12 with bash, python3, pip, venv, git, curl and sudo",
            "requests": {"cpu": 10, "memory": 128 << 20},
            "limits": {"cpu": 1000, "memory": 512 << 20, "ephemeral-storage": 4 << 30},
            "last_number": 1,
        },
    )
    ready = {"state": "Ready", "image": "base", "user": "user", "created_by": "cubeweb"}
    base.versions.get_or_create(
        number=1, defaults=ready | {"key": hashlib.sha256(b"base base None").hexdigest()[:16]}
    )
    templates.get_or_create(
        name="code-interpreter-v1",
        project=None,
        defaults={
            "description": "base with IPython, NumPy, pandas and matplotlib, for the E2B SDK's run_code",
            "requests": {"cpu": 10, "memory": 256 << 20},
            "limits": {"cpu": 1000, "memory": 1 << 30, "ephemeral-storage": 4 << 30},
            "recipe": INTERPRETER,
        },
    )


class Migration(migrations.Migration):
    dependencies = [("sandboxes", "0001_initial")]
    operations = [migrations.RunPython(add_built_in_templates, migrations.RunPython.noop)]
