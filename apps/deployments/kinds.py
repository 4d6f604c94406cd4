import contextlib
from typing import Any

from django.db.models import Model
from django.utils import timezone

from apps.accounts.actors import Actor
from apps.common.errors import Invalid, parse
from apps.deployments.actions import changes, replicas
from apps.deployments.models import Autoscaler, Deployment
from apps.kinds.binding import Binding, binding_of
from apps.kinds.rows import discard
from apps.sandboxes import admission
from apps.sandboxes.models import PriorityClass, Snapshot, Template, TemplateVersion, Volume
from cubespec.kinds import autoscaler, deployment
from cubespec.requests import NewSandbox


def _needs(row: Deployment, other: Model) -> bool:
    """Whether it could make no replica without the other."""
    match other:
        case Volume():
            return any(mount.get("volume") == other.name for mount in row.sandbox.get("mounts", ()))
        case PriorityClass():
            return bool(row.sandbox.get("priority_class") == other.name)
        case Snapshot():
            return bool(row.sandbox.get("snapshot") == other.name)
    with contextlib.suppress(Invalid):
        replica = parse(NewSandbox, row.sandbox)
        version = admission.version_for(row.project, replica)
        return version.template == other or (replica.pins_a_version and version == other)
    return False


class Deployments(Binding[Deployment]):
    model, kind = Deployment, deployment.KIND

    def users_of(self, other: Model) -> list[str]:
        if not isinstance(other, Volume | PriorityClass | Snapshot | Template | TemplateVersion):
            return []
        rows = Deployment.objects.select_related("project")
        if project := binding_of(type(other)).project_of(other):
            return [it.owner for it in rows.filter(project=project) if _needs(it, other)]
        return [f"{it.owner} of project {it.project}" for it in rows if _needs(it, other)]

    def remove(self, actor: Actor, row: Deployment) -> None:
        discard(actor, row)
        replicas.remove_orphans(row.project_id, row.owner)


class Autoscalers(Binding[Autoscaler]):
    model, kind = Autoscaler, autoscaler.KIND

    def check(self, actor: Actor, row: Autoscaler, before: Autoscaler | None) -> None:
        super().check(actor, row, before)
        row.due_at = timezone.now()

    def saved(self, actor: Actor, row: Autoscaler, before: Autoscaler | None, **options: Any) -> None:
        changes.wake()
