"""One pass over the queue: plan on the view, then commit in one short transaction that checks again."""

import heapq
import itertools
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from random import Random

from apps.common.isolation import set_aside_on_error
from apps.sandboxes.actions.placing import Wait
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import State
from apps.scheduling import engine, gangs
from apps.scheduling.actions.binding import Plan, commit
from apps.scheduling.engine import Outcome, hints
from apps.scheduling.engine.filters.start_limit import SATURATED
from apps.scheduling.engine.hints import Change
from apps.scheduling.fair_order import Positions, in_fair_order
from apps.scheduling.view import ClusterView
from apps.scheduling.waiting import Group, Place, Waiting, untried, untried_of_each
from apps.scheduling.workloads import as_workload, load
from apps.secrets.values import what_is_missing
from cubespec.reasons import Reason

PASS_SIZE = 500
WAITING_REASONS = {
    Outcome.UNSCHEDULABLE: Reason.UNSCHEDULABLE,
    Outcome.THROTTLED: Reason.THROTTLED,
    Outcome.PREEMPT: Reason.PREEMPTING,
    Outcome.AWAITING_VICTIMS: Reason.PREEMPTING,
}


class Scheduler:
    """Tries the sandboxes that are new or have changed, and those that a change of the cluster may help."""

    def __init__(self, view: ClusterView, *, pass_size: int = PASS_SIZE, seed: int | None = None) -> None:
        self._view = view
        self._pass_size = pass_size
        self._rng = Random(seed)
        self._waiting, self._cluster = Waiting(), view.cluster

    def run_pass(self, *, reviews: bool = False) -> bool:
        """Returns whether another pass has work. A sweep's pass also `reviews` those that no hint woke."""
        with self._view.fresh():
            if self._cluster is not self._view.cluster:  # The view was read anew, after an error.
                self._waiting, self._cluster = Waiting(), self._view.cluster
            waiting, epoch = self._waiting, self._view.epoch
            has_learned, has_shares = waiting.catch_up(), bool(self._cluster.ledger.shares)
            if has_shares and (has_learned or reviews):
                # Schedulers that counted different positions would rewrite each other's messages.
                waiting.drop_departed()
            most = self._pass_size if has_shares else 2 * self._pass_size
            for place in (new := (untried_of_each if has_shares else untried)(most)):
                waiting.remove(place.pk)
            waiting.wake(self._view.take_changes())
            if reviews:
                waiting.review(epoch)
            if not (new or waiting.due):
                return False
            plans = _Pass(self._view, waiting, self._pass_size, self._rng).plan(new)
            refused = {it.pk for it in commit(self._view, plans)}
            bound = {it.sandbox.pk for it in plans if it.sandbox.state == State.STARTING}
            for pk in bound:
                waiting.remove(pk)
            waiting.keep((_refusal(it) for it in plans if it.sandbox.pk in refused), epoch)
            waiting.wake(self._view.take_changes())
            return bool(waiting.due or len(new) == most or {it.pk for it in new} - bound - refused)


def _refusal(plan: Plan) -> tuple[Sandbox, str, Collection[Change]]:
    if plan.sandbox.gang:
        return plan.sandbox, plan.likeness, hints.ANY_PLACEMENT
    if plan.sandbox.nominated_node:
        return plan.sandbox, plan.sandbox.pk, hints.ANY_CHANGE
    return plan.sandbox, plan.likeness, plan.decision.cures if plan.decision else ()


class _Pass:
    def __init__(self, view: ClusterView, waiting: Waiting, size: int, rng: Random) -> None:
        self._view, self._waiting, self._size, self._rng = view, waiting, size, rng
        self._rows: dict[str, Sandbox | None] = {}
        self._plans: dict[str, Plan] = {}
        self._refused: set[str] = set()
        self._answers: dict[str, Plan] = {}  # By likeness. They hold until the view changes.
        self._positions = Positions(view.cluster, waiting)
        self._has_budgets = False

    def plan(self, new: list[Place]) -> list[Plan]:
        """The head of the queue. If that is mostly refused again, also some of those whom it would starve."""
        due = self._waiting.due
        with self._view.cluster.trial():
            is_whole = self._plan_among(new, heapq.nsmallest(self._size, due, key=lambda it: it.members[0]))
            again = sum(bool(it.wait and it.sandbox.tried_in) for it in self._plans.values())
            if is_whole and 2 * again > self._size:
                new = [it for it in new if it.pk not in self._plans][: self._size]
                others = (it for it in due if it.members[0].pk not in self._plans)
                self._plan_among(
                    new, heapq.nsmallest(self._size - len(new), others, key=lambda it: it.tried_at)
                )
        return list(self._plans.values())

    def _load(self, places: Iterable[Place]) -> None:
        if ids := [it.pk for it in places if it.pk not in self._rows]:
            self._rows |= dict.fromkeys(ids) | {it.pk: it for it in load(ids) if it.state == State.PENDING}

    def _until_refused(self, likeness: str, members: list[Place]) -> Iterator[Place]:
        """Often only the first few fit, so more are read only as they are needed."""
        for number, place in enumerate(members):
            if number and likeness in self._refused:
                return
            if place.pk not in self._rows:
                self._load(members[number : 8 * number])
            yield place

    def _plan_among(self, new: list[Place], groups: list[Group]) -> bool:
        """A preemption, a new reservation or a volume's first use ends the pass. The rest depends on it."""
        self._load([*new[: self._size], *(it.members[0] for it in groups)])
        lines = {it.members[0]: self._until_refused(it.likeness, it.members[: self._size]) for it in groups}
        if self._view.cluster.ledger.shares:
            places = in_fair_order(self._view.cluster, new, lines, self._rows)
        else:
            places = heapq.merge(new, *lines.values())
        most = len(self._plans) + self._size  # A gang counts for all of its members.
        for place in itertools.islice(places, self._size):
            if len(self._plans) >= most:
                break
            if not (sandbox := self._rows[place.pk]):
                self._waiting.remove(place.pk)
            elif place.pk not in self._plans:
                plans = self._plan_or_set_aside(sandbox, place)
                self._plans |= {it.sandbox.pk: it for it in plans}
                if (plan := plans[0]).wait:
                    self._refused.add(plan.likeness)
                if plan.decision and plan.decision.outcome is Outcome.PREEMPT:
                    return False
                if sandbox.gang and any(
                    it.wait and it.wait.nominated_node != it.sandbox.nominated_node for it in plans
                ):
                    return False
                if plan.node and sandbox.volume_names and sandbox.volumes.filter(node=None).exists():
                    return False
        return True

    def _plan_or_set_aside(self, sandbox: Sandbox, place: Place) -> list[Plan]:
        with set_aside_on_error(f"schedule sandbox {sandbox.pk}", sandbox=sandbox.pk):
            if sandbox.gang:
                return self._plan_gang(sandbox)
            return [self._positions.added_to(self._held_up(sandbox) or self._plan_one(sandbox), place)]
        wait = Wait(Reason.UNSCHEDULABLE, "The scheduler failed on it; its log says why.")
        return [Plan(sandbox, wait=wait, likeness=sandbox.pk)]

    def _held_up(self, sandbox: Sandbox) -> Plan | None:
        """If it waits for something other than room."""
        if sandbox.awaits_template:
            wait = Wait.for_template(sandbox.template_version)
            return Plan(sandbox, wait=wait, likeness=f"template {sandbox.template_version_id}")
        if missing := what_is_missing(sandbox):
            return Plan(sandbox, wait=Wait(Reason.MISSING_CONFIGURATION, missing), likeness=sandbox.pk)
        if (name := sandbox.scheduler_name) not in self._view.profiles:
            wait = Wait(
                Reason.OUTSIDE_SCHEDULER, f"No profile is named {name}: an outside scheduler must bind it."
            )
            return Plan(sandbox, wait=wait, likeness=f"profile {name}")
        return None

    def _needs_budgets(self, decision: engine.Decision) -> bool:
        """They are costly to count, so that is done only for a decision that may rest on them."""
        is_blocked = decision.outcome is Outcome.UNSCHEDULABLE and self._view.cluster.budgets
        if self._has_budgets or not (decision.outcome is Outcome.PREEMPT or is_blocked):
            return False
        self._view.load_budgets()
        self._has_budgets = True
        return True

    def _plan_one(self, sandbox: Sandbox) -> Plan:
        cluster, answers, profile = (
            self._view.cluster,
            self._answers,
            self._view.profiles[sandbox.scheduler_name],
        )
        workload = as_workload(sandbox)
        if answers and (same := answers.get(hints.likeness(cluster, workload, profile))):
            return replace(same, sandbox=sandbox)
        decision = engine.decide(cluster, workload, profile, rng=self._rng, explain=True)
        if not decision.node and self._needs_budgets(decision):
            decision = engine.decide(cluster, workload, profile, rng=self._rng, explain=True)
        if decision.node:
            answers.clear()
            decision.ranking = None  # Its arrays would fill the memory, and the processor's cache.
            return Plan(sandbox, decision, placed=cluster.bind(workload, decision.node))
        if workload.nominated_node and not decision.nominated:
            cluster.clear_nomination(workload.key)
            answers.clear()
        likeness = hints.likeness(cluster, workload, profile)
        plan = answers[likeness] = Plan(sandbox, decision, _wait(decision), likeness=likeness)
        return plan

    def _plan_gang(self, first: Sandbox) -> list[Plan]:
        """For all of its members that wait."""
        cluster, likeness = self._view.cluster, f"gang {first.gang}"
        members, wait = gangs.waiting_members(first)
        held_up = next(filter(None, map(self._held_up, members)), None)
        if wait := held_up.wait if held_up else wait:
            return [Plan(it, wait=wait, likeness=likeness) for it in members]
        workloads, profile = list(map(as_workload, members)), self._view.profiles[first.scheduler_name]
        decisions = engine.decide_gang(cluster, workloads, profile)
        if self._needs_budgets(decisions[0]):
            decisions = engine.decide_gang(cluster, workloads, profile)
        self._answers.clear()
        return [
            Plan(sandbox, decision, placed=cluster.bind(workload, decision.node))
            if decision.node
            else Plan(sandbox, decision, _wait(decision, in_gang=True), likeness=likeness)
            for sandbox, workload, decision in zip(members, workloads, decisions, strict=True)
        ]


def _wait(decision: engine.Decision, *, in_gang: bool = False) -> Wait:
    suggestions = (decision.explanation or {}).get("suggestions")
    suggestion = suggestions[0]["text"] if suggestions else ""
    message = decision.message or ""
    reason = Reason.CPU_SATURATED if SATURATED in message else WAITING_REASONS[decision.outcome]
    reason = Reason.WAITING_FOR_GANG if in_gang and reason == Reason.UNSCHEDULABLE else reason
    return Wait(reason, message, suggestion, decision.nominated or "")
