"""Commits bindings and preemptions, and records the decisions behind them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from django.conf import settings
from django.db import connection, transaction
from django.db.models import F
from django.utils import timezone

from apps.accounts.actors import Actor
from apps.accounts.audit import audit
from apps.common import bulk
from apps.common.errors import Conflict, Invalid
from apps.nodes.models import Node
from apps.sandboxes.actions import changes, placing
from apps.sandboxes.actions.deadlines import BATCH
from apps.sandboxes.actions.placing import Wait
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import State
from apps.scheduling import engine
from apps.scheduling.engine import Outcome
from apps.scheduling.models import BindingLock, Decision
from apps.scheduling.view import ClusterView
from apps.scheduling.waking import wake
from apps.scheduling.workloads import as_workload
from apps.secrets.values import what_is_missing

KEPT_PLACEMENTS = 5


@dataclass(frozen=True)
class Plan:
    """What a pass wants for one sandbox: with a `wait` it stays pending, and without it is bound."""

    sandbox: Sandbox
    decision: engine.Decision | None = None
    wait: Wait | None = None
    placed: engine.Workload | None = None  # As it will stand on its node.
    likeness: str = ""  # Of one that waits. Those with the same would get the same plan.

    @cached_property
    def is_news(self) -> bool:
        return self.wait is None or self.wait != Wait.of(self.sandbox) or _preempts(self)

    @cached_property
    def is_written(self) -> bool:
        return self.is_news or self.sandbox.tried_in is None

    @property
    def node(self) -> str | None:
        return self.decision.node if self.decision else None


def lock_cluster(view: ClusterView, sandbox_ids: Sequence[str], node_names: Sequence[str]) -> dict[str, int]:
    """Take the locks in the order that every writer does, and only then look at the cluster."""
    BindingLock.objects.select_for_update().get_or_create(pk=1)
    versions = changes.lock_versions(sandbox_ids)
    if connection.features.has_select_for_update:  # SQLite's transaction has locked them all.
        nodes = Node.objects.select_for_update(no_key=True).filter(bulk.among("name", node_names))
        list(nodes.values_list("pk"))
    view.refresh(with_usage=False)
    return versions


def commit(view: ClusterView, plans: Sequence[Plan]) -> list[Sandbox]:
    """Carry out the plans that still hold. Returns the sandboxes that are now known to have to wait."""
    if not (news := [plan for plan in plans if plan.is_written]):
        return [plan.sandbox for plan in plans]
    decisions = [plan.decision for plan in news if plan.decision and plan.is_news]
    others = [victim.key for it in decisions for victim in it.victims]
    others += [key for it in decisions for key in it.displaced]
    nodes = [name for it in decisions if (name := it.node or it.nominated)]
    nodes += [victim.node for it in decisions for victim in it.victims if victim.node]
    with transaction.atomic():
        epoch = view.epoch
        versions = lock_cluster(view, [*(plan.sandbox.pk for plan in news), *others], nodes)
        valid = list(_still_valid(view, plans, versions, disturbed=view.epoch is not epoch))
        _write(view, [plan for plan in valid if plan.is_news])
        _mark_as_tried([plan.sandbox for plan in valid if plan.wait and plan.is_written])
        for plan in filter(_preempts, valid):
            _preempt(plan, {it.pk: it for it in changes.lock(pk__in=others)})
    return [plan.sandbox for plan in valid if plan.wait]


def _still_valid(
    view: ClusterView, plans: Sequence[Plan], versions: dict[str, int], *, disturbed: bool
) -> Iterator[Plan]:
    """Each plan counts on the bindings before it, so the first of those that fails ends the batch.

    A gang's plans hold or fail together. Where no node's revision has moved, the cluster is the very one on
    which the plans were found to fit.
    """
    for _, together in itertools.groupby(plans, key=lambda it: it.sandbox.gang or it.sandbox.pk):
        group = list(together)
        if any(it.is_written and versions.get(it.sandbox.pk) != it.sandbox.version for it in group):
            if group[0].wait is None:
                return
            disturbed = True
        elif group[0].placed:
            if disturbed and not _still_fit(view, group):
                return
            for placed in filter(None, (it.placed for it in group)):
                view.cluster.set_workload(placed)
            yield from group
        elif not (_preempts(group[0]) and disturbed) or _still_needed(view, group):
            yield from group


def _write(view: ClusterView, plans: Sequence[Plan]) -> None:
    _record(plans)
    bindings = [(plan.sandbox, view.nodes[plan.node]) for plan in plans if plan.node]
    placing.bind(bindings)
    view.note_bound(bindings)
    placing.keep_waiting([(plan.sandbox, plan.wait) for plan in plans if plan.wait])


def _mark_as_tried(sandboxes: Sequence[Sandbox]) -> None:
    """Commits are numbered under the lock, so another scheduler can read just what it has not seen."""
    if sandboxes:
        BindingLock.objects.update(commits=F("commits") + 1)
        number = BindingLock.objects.values_list("commits", flat=True).get()
        Sandbox.objects.filter(bulk.among("pk", [it.pk for it in sandboxes])).update(tried_in=number)
        for sandbox in sandboxes:
            sandbox.tried_in = number


def _preempts(plan: Plan) -> bool:
    return plan.decision is not None and plan.decision.outcome is Outcome.PREEMPT


def _still_fit(view: ClusterView, plans: Sequence[Plan]) -> bool:
    if not (profile := view.profiles.get(plans[0].sandbox.scheduler_name)):
        return False
    if not plans[0].sandbox.gang:
        return not engine.check(view.cluster, as_workload(plans[0].sandbox), plans[0].node or "", profile)
    with view.cluster.trial():
        for plan in plans:
            view.cluster.clear_nomination(plan.sandbox.pk)
        for plan in plans:
            assert plan.placed
            if engine.check(view.cluster, as_workload(plan.sandbox), plan.node or "", profile.patient):
                return False
            view.cluster.set_workload(plan.placed)
    return True


def _still_needed(view: ClusterView, plans: Sequence[Plan]) -> bool:
    """Nobody is evicted on an old picture: after any change, the same victims must still be the answer."""
    plan = plans[0]
    assert plan.decision
    if not (profile := view.profiles.get(plan.sandbox.scheduler_name)):
        return False
    view.load_budgets()
    if plan.sandbox.gang:
        decisions = engine.decide_gang(view.cluster, [as_workload(it.sandbox) for it in plans], profile)
        was = [(it.decision.nominated, it.decision.victims) for it in plans if it.decision]
        return [(it.nominated, it.victims) for it in decisions] == was
    workload = as_workload(plan.sandbox)
    if engine.decide(view.cluster, workload, profile, preempt=False).outcome is not Outcome.UNSCHEDULABLE:
        return False
    again = engine.decide(view.cluster, replace(workload, required_node=plan.decision.nominated), profile)
    plan.decision.destinations = again.destinations
    return (again.outcome, again.victims, again.budget_violations, again.grounds) == (
        Outcome.PREEMPT,
        plan.decision.victims,
        plan.decision.budget_violations,
        plan.decision.grounds,
    )


def _preempt(plan: Plan, rows: dict[str, Sandbox]) -> None:
    assert plan.decision
    assert plan.decision.nominated
    victims = [rows[victim.key] for victim in plan.decision.victims]
    placing.preempt(
        plan.sandbox, victims, plan.decision.nominated, plan.decision.grounds, plan.decision.destinations
    )
    displaced = (rows.get(key) for key in plan.decision.displaced)
    placing.end_nominations([it for it in displaced if it and it.state == State.PENDING])


def _record(plans: Sequence[Plan]) -> None:
    now = timezone.now()
    decisions = [
        {
            "sandbox_id": plan.sandbox.pk,
            "generation": plan.sandbox.generation + 1,
            "outcome": plan.decision.outcome,
            "at": now,
            "explanation": plan.decision.explanation,
        }
        for plan in plans
        if plan.decision
    ]
    bulk.insert(Decision, decisions, replacing=["sandbox_id", "generation", "outcome"])
    if often_placed := [plan.sandbox for plan in plans if plan.sandbox.generation >= KEPT_PLACEMENTS]:
        old = F("sandbox__generation") + 1 - KEPT_PLACEMENTS
        Decision.objects.filter(sandbox__in=often_placed, generation__lte=old).delete()


def bind_from_outside(actor: Actor, view: ClusterView, sandbox: Sandbox, node: str) -> Sandbox:
    """Take an outside scheduler's choice, after the same checks as our own."""
    actor.require_operator()
    with view.fresh(), transaction.atomic():
        lock_cluster(view, [sandbox.pk], [node])
        (sandbox,) = changes.lock(pk=sandbox.pk)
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
    if missing := what_is_missing(sandbox):
        return Conflict(f"Sandbox {sandbox.name} cannot start yet. {missing}", code="not_pending")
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
    wake()


def prune_decisions() -> bool:
    """Returns whether there may be more."""
    old = Decision.objects.filter(at__lt=timezone.now() - settings.EVENT_RETENTION).order_by()
    return Decision.objects.filter(pk__in=list(old.values_list("pk", flat=True)[:BATCH])).delete()[0] == BATCH
