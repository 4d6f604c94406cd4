import uuid
from typing import Any

from django.db import migrations


def give_each_its_own(apps: Any, schema_editor: Any) -> None:
    versions = apps.get_model("sandboxes", "TemplateVersion").objects
    for pk in list(versions.values_list("pk", flat=True)):
        versions.filter(pk=pk).update(uid=uuid.uuid4())


class Migration(migrations.Migration):
    dependencies = [("sandboxes", "0011_build_cache")]
    operations = [migrations.RunPython(give_each_its_own, migrations.RunPython.noop)]
