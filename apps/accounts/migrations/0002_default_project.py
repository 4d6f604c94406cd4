from typing import Any

from django.db import migrations


def add_default_project(apps: Any, schema_editor: Any) -> None:
    apps.get_model("accounts", "Project").objects.get_or_create(name="default")


class Migration(migrations.Migration):
    dependencies = [("accounts", "0001_initial")]
    operations = [migrations.RunPython(add_default_project, migrations.RunPython.noop)]
