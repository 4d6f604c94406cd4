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
from apps.scheduling import engine
from apps.scheduling.actions.binding import Plan, commit
from apps.scheduling.engine import Outcome, hints
from apps.scheduling.engine.filters.start_limit import SATURATED
from apps.scheduling.engine.hints import Change
from apps.scheduling.view import ClusterView
from apps.scheduling.waiting import Group, Place, Waiting, untried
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
            waiting.catch_up()
            for place in (new := untried(2 * self._pass_size)):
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
            return bool(waiting.due or {it.pk for it in new} - bound - refused)


def _refusal(plan: Plan) -> tuple[Sandbox, str, Collection[Change]]:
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
        """A preemption or a volume's first use ends the pass, so that the rest is planned on its result."""
        self._load([*new[: self._size], *(it.members[0] for it in groups)])
        lines = (self._until_refused(it.likeness, it.members[: self._size]) for it in groups)
        for place in itertools.islice(heapq.merge(new, *lines), self._size):
            if not (sandbox := self._rows[place.pk]):
                self._waiting.remove(place.pk)
                continue
            plan = self._plans[place.pk] = self._plan_or_set_aside(sandbox)
            if plan.wait:
                self._refused.add(plan.likeness)
            if plan.decision and plan.decision.outcome is Outcome.PREEMPT:
                return False
            if plan.node and sandbox.volume_names and sandbox.volumes.filter(node=None).exists():
                return False
        return True

    def _plan_or_set_aside(self, sandbox: Sandbox) -> Plan:
        with set_aside_on_error(f"schedule sandbox {sandbox.pk}", sandbox=sandbox.pk):
            return self._plan_one(sandbox)
        wait = Wait(Reason.UNSCHEDULABLE, "The scheduler failed on it; its log says why.")
        return Plan(sandbox, wait=wait, likeness=sandbox.pk)

    def _plan_one(self, sandbox: Sandbox) -> Plan:
        cluster, answers = self._view.cluster, self._answers
        if sandbox.awaits_template:
            wait = Wait.for_template(sandbox.template_version)
            return Plan(sandbox, wait=wait, likeness=f"template {sandbox.template_version_id}")
        if missing := what_is_missing(sandbox):
            return Plan(sandbox, wait=Wait(Reason.MISSING_CONFIGURATION, missing), likeness=sandbox.pk)
        if not (profile := self._view.profiles.get(name := sandbox.scheduler_name)):
            wait = Wait(
                Reason.OUTSIDE_SCHEDULER, f"No profile is named {name}: an outside scheduler must bind it."
            )
            return Plan(sandbox, wait=wait, likeness=f"profile {name}")
        workload = as_workload(sandbox)
        if answers and (same := answers.get(hints.likeness(cluster, workload, profile))):
            return replace(same, sandbox=sandbox)
        decision = engine.decide(cluster, workload, profile, rng=self._rng, explain=True)
        if decision.outcome is Outcome.PREEMPT:
            self._view.load_budgets()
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


def _wait(decision: engine.Decision) -> Wait:
    suggestions = (decision.explanation or {}).get("suggestions")
    suggestion = suggestions[0]["text"] if suggestions else ""
    message = decision.message or ""
    reason = Reason.CPU_SATURATED if SATURATED in message else WAITING_REASONS[decision.outcome]
    return Wait(reason, message, suggestion, decision.nominated or "")
