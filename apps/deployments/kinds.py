from typing import Any

from django.db.models import Model
from django.utils import timezone

from apps.accounts.actors import Actor
from apps.common.errors import parse
from apps.deployments.actions import changes, replicas, requests, stateful_sets
from apps.deployments.models import Autoscaler, Deployment, StatefulSet
from apps.kinds.binding import Binding, Values
from apps.kinds.rows import discard
from apps.sandboxes.owner_templates import users_among
from cubespec.kinds import autoscaler, deployment, stateful_set
from cubespec.placement import LabelSelector
from cubespec.requests import NewSandbox
from cubespec.stateful_sets import NewStatefulSet


class Deployments(Binding[Deployment]):
    model, kind = Deployment, deployment.KIND

    def users_of(self, other: Model) -> list[str]:
        return users_among(Deployment.objects.all(), other)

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
        return users_among(StatefulSet.objects.all(), other)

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
