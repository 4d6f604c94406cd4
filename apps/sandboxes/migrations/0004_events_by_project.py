from typing import Any

import django.db.models.deletion
from django.db import migrations, models


def copy_projects(apps: Any, schema_editor: Any) -> None:
    owner = (
        apps.get_model("sandboxes", "Sandbox").objects.filter(pk=models.OuterRef("sandbox")).values("project")
    )
    apps.get_model("sandboxes", "Event").objects.update(project=models.Subquery(owner))


def project(**options: Any) -> Any:
    return models.ForeignKey(
        on_delete=django.db.models.deletion.CASCADE, related_name="events", to="accounts.project", **options
    )


class Migration(migrations.Migration):
    dependencies = [("sandboxes", "0003_quotas")]

    operations = [
        migrations.AddField(model_name="event", name="project", field=project(null=True)),
        migrations.RunPython(copy_projects, migrations.RunPython.noop),
        migrations.AlterField(model_name="event", name="project", field=project()),
    ]
