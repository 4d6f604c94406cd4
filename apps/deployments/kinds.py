import contextlib
from typing import Any

from django.db.models import Model
from django.utils import timezone

from apps.accounts.actors import Actor
from apps.common.errors import Invalid, parse
from apps.deployments.actions import changes, replicas, requests, stateful_sets
from apps.deployments.models import Autoscaler, Deployment, StatefulSet
from apps.kinds.binding import Binding, Values, binding_of
from apps.kinds.rows import discard
from apps.sandboxes import admission
from apps.sandboxes.models import PriorityClass, Snapshot, Template, TemplateVersion, Volume
from cubespec.kinds import autoscaler, deployment, stateful_set
from cubespec.placement import LabelSelector
from cubespec.requests import NewSandbox
from cubespec.stateful_sets import NewStatefulSet


def _needs(row: Deployment | StatefulSet, other: Model) -> bool:
    """Whether it could make no replica without the other."""
    match other:
        case Volume():
            mounted = {mount.get("volume") for mount in row.sandbox.get("mounts", ())}
            return other.name in mounted - {it["name"] for it in getattr(row, "claims", ())}
        case PriorityClass():
            return bool(row.sandbox.get("priority_class") == other.name)
        case Snapshot():
            return bool(row.sandbox.get("snapshot") == other.name)
    with contextlib.suppress(Invalid):
        replica = parse(NewSandbox, row.sandbox)
        version = admission.version_for(row.project, replica)
        return version.template == other or (replica.pins_a_version and version == other)
    return False


def _users_of(other: Model, kind: type[Deployment | StatefulSet]) -> list[str]:
    if not isinstance(other, Volume | PriorityClass | Snapshot | Template | TemplateVersion):
        return []
    rows = kind.objects.select_related("project")
    if project := binding_of(type(other)).project_of(other):
        return [it.owner for it in rows.filter(project=project) if _needs(it, other)]
    return [f"{it.owner} of project {it.project}" for it in rows if _needs(it, other)]


class Deployments(Binding[Deployment]):
    model, kind = Deployment, deployment.KIND

    def users_of(self, other: Model) -> list[str]:
        return _users_of(other, Deployment)

    def remove(self, actor: Actor, row: Deployment) -> None:
        discard(actor, row)
        replicas.remove_orphans(row.project_id, row.owner)


class StatefulSets(Binding[StatefulSet]):
    model, kind = StatefulSet, stateful_set.KIND

    def settings(self, row: StatefulSet) -> Values:
        return super().settings(row) | {
            "service_name": row.service_name or None,
            "selector": row.selector or None,
        }

    def columns(self, request: NewStatefulSet) -> Values:
        """It keeps its replicas if the request leaves them open."""
        selector = request.selector or LabelSelector(match_labels=request.sandbox.labels)
        return request.model_dump(mode="json", exclude={"project"}, exclude_none=True) | {
            "selector": selector.model_dump(mode="json", exclude_defaults=True),
            "sandbox": request.sandbox.stored(),
            "service_name": request.service_name or "",
        }

    def requested(self, actor: Actor, request: NewStatefulSet, known: StatefulSet | None = None) -> Values:
        sandbox = requests.with_last_restart(request.sandbox, known.sandbox if known else {})
        return super().requested(actor, request, known) | {"sandbox": sandbox}

    def check(self, actor: Actor, row: StatefulSet, before: StatefulSet | None) -> None:
        super().check(actor, row, before)
        if not before or before.sandbox != row.sandbox:
            claims, replica = {it["name"] for it in row.claims}, parse(NewSandbox, row.sandbox)
            shared = [it for it in replica.mounts if it.volume not in claims]
            requests.admit(row.project, replica.model_copy(update={"mounts": shared}))

    def saved(self, actor: Actor, row: StatefulSet, before: StatefulSet | None, **options: Any) -> None:
        stateful_sets.record(row)

    def users_of(self, other: Model) -> list[str]:
        return _users_of(other, StatefulSet)

    def remove(self, actor: Actor, row: StatefulSet) -> None:
        discard(actor, row)
        replicas.remove_orphans(row.project_id, row.owner, StatefulSet)


class Autoscalers(Binding[Autoscaler]):
    model, kind = Autoscaler, autoscaler.KIND

    def check(self, actor: Actor, row: Autoscaler, before: Autoscaler | None) -> None:
        super().check(actor, row, before)
        row.due_at = timezone.now()

    def saved(self, actor: Actor, row: Autoscaler, before: Autoscaler | None, **options: Any) -> None:
        changes.wake()
