from typing import Any

from django.db import migrations


def keep_released_links(apps: Any, schema_editor: Any) -> None:
    """The first release did not record who fetched a token, so every target gets a grant with no user."""
    grant = apps.get_model("ports", "Grant")
    sandboxes = apps.get_model("sandboxes", "Sandbox").objects.exclude(state="Deleted")
    deployments = apps.get_model("deployments", "Deployment").objects
    rows = [
        grant(target=pk, project_id=project, sandbox_id=pk)
        for pk, project in sandboxes.values_list("pk", "project")
    ]
    rows += [
        grant(target=host_id, project_id=project, deployment_id=pk)
        for pk, project, host_id in deployments.values_list("pk", "project", "host_id")
    ]
    grant.objects.bulk_create(rows, batch_size=500)


class Migration(migrations.Migration):
    dependencies = [("ports", "0001_initial")]
    operations = [migrations.RunPython(keep_released_links, migrations.RunPython.noop)]
