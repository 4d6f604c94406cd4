"""The one way in which a deployment's row changes."""

from typing import Any

from apps.common import hints, live
from apps.common.errors import Missing
from apps.deployments.models import Deployment
from apps.deployments.serializers import DeploymentSerializer
from apps.sandboxes.models import Event

SWEEP_TASK = "deployments.sweep"
KEPT_EVENTS = 100


def wake(**_: Any) -> None:
    hints.send_unless_queued(SWEEP_TASK)


def locked(deployment: Deployment) -> Deployment:
    rows = Deployment.objects.select_for_update(of=["self"]).select_related("project")
    if not (current := rows.filter(pk=deployment.pk).first()):
        raise Missing(f"Deployment {deployment} has been deleted.")
    return current


def write(deployment: Deployment, **fields: Any) -> None:
    """Write to a locked row, and tell whoever listens if they would see a difference."""
    changed = {name: value for name, value in fields.items() if getattr(deployment, name) != value}
    if visible := changed.keys() & set(DeploymentSerializer.Meta.fields):
        changed["version"] = deployment.version + 1
    for name, value in changed.items():
        setattr(deployment, name, value)
    deployment.save(update_fields=changed)
    if visible:
        live.touch("deployment")


def note(deployment: Deployment, reason: str, message: str, *, warning: bool = False) -> None:
    kind = Event.Type.WARNING if warning else Event.Type.NORMAL
    deployment.events.create(type=kind, reason=reason, message=message)
    if oldest_kept := deployment.events.order_by("-id")[KEPT_EVENTS - 1 : KEPT_EVENTS].first():
        deployment.events.filter(id__lt=oldest_kept.id).delete()
