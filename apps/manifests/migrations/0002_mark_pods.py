from typing import Any

from django.db import migrations
from django.db.models import Q


def mark_pods(apps: Any, schema_editor: Any) -> None:
    """A sandbox that a manifest or a deployment made without default requests was written as a Pod."""
    applied = apps.get_model("manifests", "LastApplied").objects.exclude(sandbox=None).values("sandbox")
    apps.get_model("sandboxes", "Sandbox").objects.filter(
        Q(pk__in=applied) | Q(owner__startswith="Deployment/"), request__default_requests=False
    ).update(is_pod=True)


class Migration(migrations.Migration):
    dependencies = [("manifests", "0001_initial"), ("sandboxes", "0010_docker_template")]
    operations = [migrations.RunPython(mark_pods, migrations.RunPython.noop)]
