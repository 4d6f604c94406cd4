"""Commits bindings and preemptions, and records the decisions behind them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from apps.accounts.actions import audit
from apps.accounts.actors import Actor
from apps.common.errors import Conflict, Invalid
from apps.nodes.models import Node
from apps.sandboxes.actions import changes, placing
from apps.sandboxes.actions.placing import Wait
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import State
from apps.scheduling import engine
from apps.scheduling.engine import Outcome
from apps.scheduling.models import BindingLock, Decision
from apps.scheduling.view import ClusterView
from apps.scheduling.workloads import as_workload

KEPT_PLACEMENTS = 5


@dataclass(frozen=True)
class Plan:
    """What a pass wants for one sandbox: with a `wait` it stays pending, and without it is bound."""

    sandbox: Sandbox
    decision: engine.Decision | None = None
    wait: Wait | None = None


def _lock(view: ClusterView, sandbox_ids: Sequence[str], node_names: Sequence[str]) -> dict[str, Sandbox]:
    """Take the locks in the order that every writer does, and only then look at the cluster."""
    BindingLock.objects.select_for_update().get_or_create(pk=1)
    sandboxes = {sandbox.pk: sandbox for sandbox in changes.locking().filter(pk__in=sandbox_ids)}
    list(Node.objects.select_for_update().filter(name__in=node_names).values_list("pk"))
    view.refresh()
    return sandboxes


def commit(view: ClusterView, plans: Sequence[Plan]) -> list[Sandbox]:
    """Carry out the plans that still hold. Returns the sandboxes that are now known to have to wait."""
    unchanged = [plan.sandbox for plan in plans if plan.wait == Wait.of(plan.sandbox) and not _preempts(plan)]
    known = {sandbox.pk for sandbox in unchanged}
    if not (plans := [plan for plan in plans if plan.sandbox.pk not in known]):
        return unchanged
    decisions = [plan.decision for plan in plans if plan.decision]
    sandbox_ids = [plan.sandbox.pk for plan in plans]
    sandbox_ids += [
        key for it in decisions for key in (*(victim.key for victim in it.victims), *it.displaced)
    ]
    with transaction.atomic():
        epoch = view.epoch
        rows = _lock(view, sandbox_ids, [name for it in decisions if (name := it.node or it.nominated)])
        undisturbed = view.epoch is epoch
        bindings, waits, recorded = [], [], []
        for plan in plans:
            sandbox, decision = rows.get(plan.sandbox.pk), plan.decision
            if sandbox is None or sandbox.version != plan.sandbox.version:
                undisturbed = False
                continue
            if plan.wait is None:
                assert decision
                assert decision.node
                if not _claim(view, sandbox, decision.node):
                    # Those behind it in the queue must not take the room that it may get next time.
                    break
                bindings.append((sandbox, view.nodes[decision.node]))
            elif _preempts(plan) and not (undisturbed or _still_needed(view, plan, rows)):
                break
            else:
                waits.append((sandbox, plan.wait))
            recorded.append(Plan(sandbox, decision, plan.wait))
        _record(recorded)
        placing.bind(bindings)
        view.note_bound(node for _, node in bindings)
        placing.keep_waiting(waits)
        for plan in filter(_preempts, recorded):
            _preempt(plan, rows)
    return unchanged + [sandbox for sandbox, _ in waits]


def _preempts(plan: Plan) -> bool:
    return plan.decision is not None and plan.decision.outcome is Outcome.PREEMPT


def _claim(view: ClusterView, sandbox: Sandbox, node: str) -> bool:
    workload, profile = as_workload(sandbox), view.profiles.get(sandbox.scheduler_name)
    if profile is None or engine.check(view.cluster, workload, node, profile):
        return False
    view.cluster.bind(workload, node)
    return True


def _still_needed(view: ClusterView, plan: Plan, rows: dict[str, Sandbox]) -> bool:
    """Nobody is evicted on an old picture: after any change, the same victims must still be the answer."""
    assert plan.decision
    if not (profile := view.profiles.get(plan.sandbox.scheduler_name)):
        return False
    view.load_budgets()
    workload = as_workload(rows[plan.sandbox.pk])
    if engine.decide(view.cluster, workload, profile, preempt=False).outcome is not Outcome.UNSCHEDULABLE:
        return False
    again = engine.decide(view.cluster, replace(workload, required_node=plan.decision.nominated), profile)
    return (again.outcome, again.victims, again.budget_violations) == (
        Outcome.PREEMPT,
        plan.decision.victims,
        plan.decision.budget_violations,
    )


def _preempt(plan: Plan, rows: dict[str, Sandbox]) -> None:
    assert plan.decision
    assert plan.decision.nominated
    placing.preempt(
        plan.sandbox, [rows[victim.key] for victim in plan.decision.victims], plan.decision.nominated
    )
    displaced = (rows.get(key) for key in plan.decision.displaced)
    placing.end_nominations([it for it in displaced if it and it.state == State.PENDING])


def _record(plans: Sequence[Plan]) -> None:
    now = timezone.now()
    decisions = [
        Decision(
            sandbox=plan.sandbox,
            generation=plan.sandbox.generation + 1,
            outcome=plan.decision.outcome,
            at=now,
            explanation=plan.decision.explanation,
        )
        for plan in plans
        if plan.decision
    ]
    Decision.objects.bulk_create(
        decisions,
        update_conflicts=True,
        unique_fields=["sandbox", "generation", "outcome"],
        update_fields=["at", "explanation"],
    )
    if often_placed := [plan.sandbox for plan in plans if plan.sandbox.generation >= KEPT_PLACEMENTS]:
        old = F("sandbox__generation") + 1 - KEPT_PLACEMENTS
        Decision.objects.filter(sandbox__in=often_placed, generation__lte=old).delete()


def bind_from_outside(actor: Actor, view: ClusterView, sandbox: Sandbox, node: str) -> Sandbox:
    """Take an outside scheduler's choice, after the same checks as our own."""
    actor.require_operator()
    with view.fresh(), transaction.atomic():
        sandbox = _lock(view, [sandbox.pk], [node])[sandbox.pk]
        if not (refusal := _why_not(view, sandbox, node)):
            _bind_for_outsider(actor, view, sandbox, node)
    if refusal:  # Raised out here, since an error inside would cost the view.
        raise refusal
    return sandbox


def _why_not(view: ClusterView, sandbox: Sandbox, node: str) -> Conflict | Invalid | None:
    if sandbox.state != State.PENDING:
        return Conflict(f"Sandbox {sandbox.name} is {sandbox.state}, not Pending.", code="not_pending")
    if sandbox.scheduler_name in view.profiles:
        return Conflict(f"Sandbox {sandbox.name} is placed by the profile {sandbox.scheduler_name}.")
    if node not in view.nodes:
        return Invalid({"node": f"there is no node {node!r}"})
    if objections := engine.check(view.cluster, as_workload(sandbox), node):
        listed = "; ".join(map(str, objections))
        return Conflict(f"Sandbox {sandbox.name} does not fit {node}: {listed}.", code="does_not_fit")
    return None


def _bind_for_outsider(actor: Actor, view: ClusterView, sandbox: Sandbox, node: str) -> None:
    decision = engine.decide(view.cluster, replace(as_workload(sandbox), required_node=node), explain=True)
    assert decision.explanation
    decision.explanation["profile"] = sandbox.scheduler_name
    _record([Plan(sandbox, decision)])
    placing.bind([(sandbox, view.nodes[node])], by=f"the outside scheduler {sandbox.scheduler_name}")
    audit(actor, "bind", sandbox, node=node)
