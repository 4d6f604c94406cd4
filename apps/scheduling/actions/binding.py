"""Commits bindings and preemptions, and records the decisions behind them."""

from collections.abc import Iterator, Sequence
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

    @property
    def node(self) -> str | None:
        return self.decision.node if self.decision else None


def _lock(view: ClusterView, sandbox_ids: Sequence[str], node_names: Sequence[str]) -> dict[str, Sandbox]:
    """Take the locks in the order that every writer does, and only then look at the cluster."""
    BindingLock.objects.select_for_update().get_or_create(pk=1)
    sandboxes = {sandbox.pk: sandbox for sandbox in changes.lock(pk__in=sandbox_ids)}
    list(Node.objects.select_for_update(no_key=True).filter(name__in=node_names).values_list("pk"))
    view.refresh()
    return sandboxes


def commit(view: ClusterView, plans: Sequence[Plan]) -> list[Sandbox]:
    """Carry out the plans that still hold. Returns the sandboxes that are now known to have to wait."""
    if not (news := list(filter(_is_news, plans))):
        return [plan.sandbox for plan in plans]
    decisions = [plan.decision for plan in news if plan.decision]
    sandbox_ids = [plan.sandbox.pk for plan in news]
    for decision in decisions:
        sandbox_ids += [*(victim.key for victim in decision.victims), *decision.displaced]
    with transaction.atomic():
        epoch = view.epoch
        rows = _lock(view, sandbox_ids, [name for it in decisions if (name := it.node or it.nominated)])
        valid = list(_still_valid(view, plans, rows, disturbed=view.epoch is not epoch))
        _write(view, list(filter(_is_news, valid)), rows)
    return [plan.sandbox for plan in valid if plan.wait]


def _is_news(plan: Plan) -> bool:
    return plan.wait != Wait.of(plan.sandbox) or _preempts(plan)


def _still_valid(
    view: ClusterView, plans: Sequence[Plan], rows: dict[str, Sandbox], *, disturbed: bool
) -> Iterator[Plan]:
    """Each plan counts on the bindings before it, so the first of those that fails ends the batch."""
    for plan in plans:
        current = rows.get(plan.sandbox.pk) if _is_news(plan) else plan.sandbox
        if current is None or current.version != plan.sandbox.version:
            if plan.wait is None:
                return
            disturbed = True
        elif plan.node and not _claim(view, current, plan.node):
            return
        elif not (_preempts(plan) and disturbed) or _still_needed(view, plan):
            yield replace(plan, sandbox=current)


def _write(view: ClusterView, plans: Sequence[Plan], rows: dict[str, Sandbox]) -> None:
    _record(plans)
    bindings = [(plan.sandbox, view.nodes[plan.node]) for plan in plans if plan.node]
    placing.bind(bindings)
    view.note_bound(node for _, node in bindings)
    placing.keep_waiting([(plan.sandbox, plan.wait) for plan in plans if plan.wait])
    for plan in filter(_preempts, plans):
        _preempt(plan, rows)


def _preempts(plan: Plan) -> bool:
    return plan.decision is not None and plan.decision.outcome is Outcome.PREEMPT


def _claim(view: ClusterView, sandbox: Sandbox, node: str) -> bool:
    workload, profile = as_workload(sandbox), view.profiles.get(sandbox.scheduler_name)
    if profile is None or engine.check(view.cluster, workload, node, profile):
        return False
    view.cluster.bind(workload, node)
    return True


def _still_needed(view: ClusterView, plan: Plan) -> bool:
    """Nobody is evicted on an old picture: after any change, the same victims must still be the answer."""
    assert plan.decision
    if not (profile := view.profiles.get(plan.sandbox.scheduler_name)):
        return False
    view.load_budgets()
    workload = as_workload(plan.sandbox)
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
    if sandbox.awaits_template:
        return Conflict(f"Sandbox {sandbox.name} waits for its template to be built.", code="not_pending")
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
