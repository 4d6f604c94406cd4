"""Questions to the scheduler that change nothing."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

from django.db import transaction
from django.utils import timezone
from pydantic import BaseModel, Field

from apps.accounts.actors import Actor
from apps.common.errors import Invalid, Refusal
from apps.nodes.health import seconds_tolerated
from apps.nodes.models import Node
from apps.sandboxes import admission, fates
from apps.sandboxes.actions import quotas
from apps.sandboxes.actions.changes import RELATED
from apps.sandboxes.actions.placing import Wait
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import HOLDING_ROOM
from apps.scheduling import departures, engine, privacy
from apps.scheduling.view import shared_view as view
from apps.scheduling.workloads import as_workload
from apps.secrets.values import what_is_missing
from cubespec import placement
from cubespec.reasons import Fate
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


def _summary(move: engine.Move, equal_nodes: int) -> str:
    if not move.decision:
        return "is lost" if move.fate is Fate.LOST else "is terminated"
    place = f"one of {equal_nodes} equal nodes" if equal_nodes > 1 else move.destination
    why = (move.decision.message or "").partition(" preemption: ")[0]
    if move.fate is Fate.REPLACED:
        return f"is replaced on {place}" if place else f"is replaced, and its replacement would wait: {why}"
    if move.fate is Fate.RESTARTS:
        return f"would start anew on {place}" if place else f"would wait to start anew: {why}"
    if move.fate is Fate.FROM_CHECKPOINT:
        if place:
            return f"would resume from its last checkpoint on {place}"
        return f"would wait to resume from its last checkpoint: {why}"
    return f"would move to {place}" if place else f"would wait: {why}"


class Move(BaseModel):
    sandbox: SandboxName
    destination: str | None
    message: str | None = Field(description="Why it would find no free room.")
    victims: list[SandboxName]
    blocked_by: list[str] = Field(description="The disruption budgets that would keep it where it is.")
    volumes: list[str] = Field(description="Its volumes, which cannot leave the node.")
    preempted_by: str | None = Field(description="The id of the moved sandbox that would push this one out.")
    fate: Fate
    equal_nodes: int = Field(description="Above 1, it may go to any of that many nodes.")
    summary: str = Field(description="What would happen, in words that follow its name.")

    @classmethod
    def of(cls, move: engine.Move, if_it_stays: str = "") -> "Move":
        equal_nodes = len(move.decision.best) if move.decision and move.is_forecast else 0
        equal_nodes = equal_nodes or int(bool(move.destination))
        return cls(
            fate=move.fate,
            equal_nodes=equal_nodes,
            summary=if_it_stays if move.fate is Fate.STAYS else _summary(move, equal_nodes),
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
    fate: Fate


class Evictions(BaseModel):
    evictions: list[Eviction]


def _about_sandbox(sandbox: Sandbox, ask: Callable[[engine.Workload, engine.Profile], T]) -> T:
    workload = as_workload(sandbox)
    with view.fresh():
        if profile := view.profiles.get(sandbox.scheduler_name):
            return ask(workload, profile)
    raise Invalid(
        {"scheduler_name": f"no profile is named {sandbox.scheduler_name!r}, so there is no telling"}
    )


def _quota_refusal(sandbox: Sandbox) -> str | None:
    try:
        with transaction.atomic():
            quotas.charge_sandbox(sandbox)
    except Refusal as refusal:
        return refusal.message
    return None


def _other_wait(sandbox: Sandbox) -> str | None:
    if sandbox.awaits_template:
        return Wait.for_template(sandbox.template_version).message
    return what_is_missing(sandbox) or None


def if_placed(actor: Actor, request: NewSandbox) -> dict[str, Any]:
    """An explanation, and what would come before the scheduler: the `refusal` and what it `waitsFor`."""

    def decide(workload: engine.Workload, profile: engine.Profile) -> engine.Decision:
        decision = engine.what_if_placed(view.cluster, workload, profile)
        if decision.outcome is not engine.Outcome.PREEMPT:
            return decision
        view.load_budgets()  # Only now, since they are costly to count.
        return engine.what_if_placed(view.cluster, workload, profile)

    sandbox = admission.admit(actor.project(request.project), request)
    decision = _about_sandbox(sandbox, decide)
    assert decision.explanation
    return privacy.redact(decision.explanation, privacy.visible_projects(actor)) | {
        "equalNodes": len(decision.best),
        "refusal": _quota_refusal(sandbox),
        "waitsFor": _other_wait(sandbox),
    }


def how_many_fit(actor: Actor, request: NewSandbox, limit: int) -> Headroom:
    sandbox = admission.admit(actor.project(request.project), request)
    room = _about_sandbox(sandbox, lambda *it: engine.how_many_fit(view.cluster, *it, limit=limit))
    return Headroom.model_validate(room, from_attributes=True)


def _node(actor: Actor, name: str) -> Node:
    actor.require_operator()
    if "\0" in name or not (node := Node.objects.filter(name=name).first()):
        raise Invalid({"node": f"there is no node {name!r}"})
    return node


def if_drained(actor: Actor, node: str, *, force: bool = False) -> Moves:
    row = _node(actor, node)
    with view.fresh():
        plan = departures.plan_drain(view, row, force=force)
    return Moves(moves=[Move.of(it, departures.obstacle_of(it, row)) for it in plan])


def if_lost(actor: Actor, node: str) -> Moves:
    row = _node(actor, node)
    with view.fresh():
        plan = departures.plan_loss(view, row)
    return Moves(moves=[Move.of(it, "waits for the node to return, as its toleration asks") for it in plan])


def if_tainted(actor: Actor, node: str, taints: Iterable[placement.Taint]) -> Evictions:
    """Who must leave if the node had these taints in place of its own. Those that it has keep their age."""
    row, now, evictions = _node(actor, node), timezone.now(), []
    added = dict(row.taints.filter(effect="NoExecute").values_list("key", "added_at"))
    ages = {it: (now - added.get(it.key, now)).total_seconds() for it in taints if it.effect == "NoExecute"}
    for sandbox in row.sandboxes.filter(state__in=HOLDING_ROOM).select_related(*RELATED) if ages else ():
        workload = replace(as_workload(sandbox), priority=sandbox.priority)
        left, taint = min(
            (seconds_tolerated(workload.tolerations, it) - age, str(it)) for it, age in ages.items()
        )
        if left < float("inf") and not workload.terminating:
            evictions.append(
                Eviction(
                    sandbox=SandboxName.of(workload),
                    taint=taint,
                    after_seconds=max(0, left),
                    on_eviction=sandbox.on_eviction,
                    fate=fates.at_eviction(sandbox),
                )
            )
    return Evictions(evictions=evictions)
