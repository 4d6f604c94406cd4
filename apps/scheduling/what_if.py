"""Questions to the scheduler that change nothing."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from django.utils import timezone
from pydantic import BaseModel, Field

from apps.accounts.actors import Actor
from apps.common.errors import Invalid
from apps.nodes.health import seconds_tolerated
from apps.nodes.models import Node, Taint
from apps.sandboxes import admission
from apps.sandboxes.actions.changes import RELATED
from apps.sandboxes.models import Sandbox
from apps.scheduling import engine, privacy
from apps.scheduling.actions.evictions import EVICTABLE
from apps.scheduling.view import shared_view as view
from apps.scheduling.workloads import as_workload
from cubespec import placement
from cubespec.requests import NewSandbox

T = TypeVar("T")


class Headroom(BaseModel):
    count: int
    by_node: dict[str, int]
    message: str | None = Field(
        description="Why one more does not fit; null if counting stopped at the limit."
    )


class SandboxName(BaseModel):
    id: str
    name: str
    project: str
    priority: int

    @classmethod
    def of(cls, workload: engine.Workload) -> "SandboxName":
        return cls(
            id=workload.key, name=workload.name, project=workload.namespace, priority=workload.priority
        )


class Move(BaseModel):
    sandbox: SandboxName
    destination: str | None
    message: str | None = Field(description="Why it would find no free room.")
    victims: list[SandboxName]
    blocked_by: list[str] = Field(description="The disruption budgets that would keep it where it is.")
    volumes: list[str] = Field(description="Its volumes, which cannot leave the node.")
    preempted_by: str | None = Field(description="The id of the moved sandbox that would push this one out.")

    @classmethod
    def of(cls, move: engine.Move) -> "Move":
        return cls(
            sandbox=SandboxName.of(move.workload),
            destination=move.destination,
            message=move.decision.message if move.decision else None,
            victims=[SandboxName.of(victim) for victim in (move.decision.victims if move.decision else ())],
            blocked_by=list(move.blocked_by),
            volumes=[volume.name for volume in move.workload.volumes],
            preempted_by=move.preempted_by,
        )


class Moves(BaseModel):
    moves: list[Move]


class Eviction(BaseModel):
    sandbox: SandboxName
    taint: str
    after_seconds: float = Field(description="What is left of its toleration.")
    on_eviction: str


class Evictions(BaseModel):
    evictions: list[Eviction]


def _about_sandbox(
    actor: Actor, request: NewSandbox, ask: Callable[[engine.Workload, engine.Profile], T]
) -> T:
    workload = as_workload(admission.admit(actor.project(request.project), request))
    with view.fresh():
        if profile := view.profiles.get(request.scheduler_name):
            return ask(workload, profile)
    raise Invalid(
        {"scheduler_name": f"no profile is named {request.scheduler_name!r}, so there is no telling"}
    )


def if_placed(actor: Actor, request: NewSandbox) -> dict[str, Any]:
    """An explanation."""

    def decide(workload: engine.Workload, profile: engine.Profile) -> engine.Decision:
        decision = engine.what_if_placed(view.cluster, workload, profile)
        if decision.outcome is not engine.Outcome.PREEMPT:
            return decision
        view.load_budgets()  # Only now, since they are costly to count.
        return engine.what_if_placed(view.cluster, workload, profile)

    explanation = _about_sandbox(actor, request, decide).explanation
    assert explanation
    return privacy.redact(explanation, privacy.visible_projects(actor))


def how_many_fit(actor: Actor, request: NewSandbox, limit: int) -> Headroom:
    room = _about_sandbox(actor, request, lambda *it: engine.how_many_fit(view.cluster, *it, limit=limit))
    return Headroom.model_validate(room, from_attributes=True)


def _about_node(actor: Actor, node: str, ask: Callable[..., list[engine.Move]]) -> Moves:
    actor.require_operator()
    with view.fresh():
        if node in view.nodes:
            view.load_budgets()
            return Moves(moves=[Move.of(move) for move in ask(view.cluster, node, view.profiles)])
    raise Invalid({"node": f"there is no node {node!r}"})


def if_drained(actor: Actor, node: str) -> Moves:
    return _about_node(actor, node, engine.what_if_drained)


def if_lost(actor: Actor, node: str) -> Moves:
    return _about_node(actor, node, engine.what_if_lost)


def if_tainted(actor: Actor, node: str, taints: Iterable[placement.Taint]) -> Evictions:
    """Who must leave if the node had these taints in place of its own. Those that it has keep their age."""
    actor.require_operator()
    if not Node.objects.filter(name=node).exists():
        raise Invalid({"node": f"there is no node {node!r}"})
    now, evictions = timezone.now(), []
    added = dict(Taint.objects.filter(node__name=node, effect="NoExecute").values_list("key", "added_at"))
    ages = {it: (now - added.get(it.key, now)).total_seconds() for it in taints if it.effect == "NoExecute"}
    for sandbox in (
        Sandbox.objects.filter(EVICTABLE, node__name=node).select_related(*RELATED) if ages else ()
    ):
        workload = as_workload(sandbox)
        left, taint = min(
            (seconds_tolerated(workload.tolerations, it) - age, str(it)) for it, age in ages.items()
        )
        if left < float("inf"):
            name = SandboxName.of(workload)
            evictions.append(
                Eviction(
                    sandbox=name, taint=taint, after_seconds=max(0, left), on_eviction=sandbox.on_eviction
                )
            )
    return Evictions(evictions=evictions)
