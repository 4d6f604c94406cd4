"""One pass over the queue: plan on the view, then commit in one short transaction that checks again."""

import logging
from dataclasses import dataclass, replace
from random import Random

from apps.sandboxes.actions.placing import Wait
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import State
from apps.scheduling import engine
from apps.scheduling.actions.binding import Plan, commit
from apps.scheduling.engine import Outcome
from apps.scheduling.view import ClusterView
from apps.scheduling.workloads import as_workload, load
from cubespec.reasons import Reason

PASS_SIZE = 500
WAITING_REASONS = {
    Outcome.UNSCHEDULABLE: Reason.UNSCHEDULABLE,
    Outcome.THROTTLED: Reason.THROTTLED,
    Outcome.PREEMPT: Reason.PREEMPTING,
    Outcome.AWAITING_VICTIMS: Reason.PREEMPTING,
}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Attempt:
    number: int
    epoch: object
    version: int


class Scheduler:
    """Remembers what it has tried, so that a sandbox is tried again only after something has changed."""

    def __init__(self, view: ClusterView, *, pass_size: int = PASS_SIZE, seed: int | None = None) -> None:
        self._view = view
        self._pass_size = pass_size
        self._rng = Random(seed)
        self._attempts: dict[str, Attempt] = {}
        self._passes = 0

    def run_pass(self) -> bool:
        """Returns whether another pass has work."""
        with self._view.fresh():
            self._passes += 1
            epoch = self._view.epoch
            due = self._due()
            if not due:
                return False
            plans = self._plan(self._select(due))
            for sandbox in commit(self._view, plans):
                self._attempts[sandbox.pk] = Attempt(self._passes, epoch, sandbox.version)
            bound = sum(plan.sandbox.state == State.STARTING for plan in plans)
            return bound < len(due) or not self._attempts.keys() <= set(due)

    def _due(self) -> list[str]:
        """In the queue's order: by priority, then by age."""
        queue = Sandbox.objects.filter(state=State.PENDING).order_by("-priority", "created_at")
        # While all that were tried got a node, the head is all that counts, and whether there is more.
        versions = dict(queue.values_list("pk", "version")[: None if self._attempts else self._pass_size + 1])
        self._attempts = {pk: attempt for pk, attempt in self._attempts.items() if pk in versions}
        return [
            pk
            for pk, version in versions.items()
            if not (last := self._attempts.get(pk))
            or (last.epoch, last.version) != (self._view.epoch, version)
        ]

    def _select(self, due: list[str]) -> list[Sandbox]:
        """The head of the queue, and some of those longest untried, whom a hopeless head would starve."""
        head, rest = due[: self._pass_size], due[self._pass_size :]
        if any(pk in self._attempts for pk in head):
            rest.sort(key=lambda pk: self._attempts[pk].number if pk in self._attempts else 0)
            head += rest[: self._pass_size]
        chosen = {it.pk: it for it in load(head) if it.state == State.PENDING}
        return [chosen[pk] for pk in due if pk in chosen]

    def _plan(self, sandboxes: list[Sandbox]) -> list[Plan]:
        """A preemption or a volume's first use ends the pass, so that the rest is planned on its result."""
        cluster, plans = self._view.cluster, []
        refused: dict[object, Plan] = {}
        with cluster.trial():
            for sandbox in sandboxes:
                try:
                    plan = self._plan_one(sandbox, refused)
                except Exception:  # One bad row must not wedge the queue.
                    log.exception("Cannot schedule sandbox %s", sandbox.pk, extra={"sandbox": sandbox.pk})
                    plan = Plan(
                        sandbox,
                        wait=Wait(Reason.UNSCHEDULABLE, "The scheduler failed on it; its log says why."),
                    )
                plans.append(plan)
                if plan.decision and plan.decision.outcome is Outcome.PREEMPT:
                    break
                if plan.node and sandbox.volume_names and sandbox.volumes.filter(node=None).exists():
                    break
        return plans

    def _plan_one(self, sandbox: Sandbox, refused: dict[object, Plan]) -> Plan:
        cluster = self._view.cluster
        if sandbox.awaits_template:
            return Plan(sandbox, wait=Wait.for_template(sandbox.template_version))
        if not (profile := self._view.profiles.get(sandbox.scheduler_name)):
            message = f"No profile is named {sandbox.scheduler_name}: an outside scheduler must bind it."
            return Plan(sandbox, wait=Wait(Reason.OUTSIDE_SCHEDULER, message))
        workload = as_workload(sandbox)
        # Until the view changes, sandboxes that differ only in name get the same answer.
        if refused and not workload.nominated_node and (same := refused.get(_kind(workload))):
            return replace(same, sandbox=sandbox)

        decision = engine.decide(cluster, workload, profile, rng=self._rng, explain=True)
        if decision.outcome is Outcome.PREEMPT:
            self._view.load_budgets()
            decision = engine.decide(cluster, workload, profile, rng=self._rng, explain=True)
        if decision.node:
            refused.clear()
            decision.ranking = None  # Its arrays would fill the memory, and the processor's cache.
            return Plan(sandbox, decision, placed=cluster.bind(workload, decision.node))
        if workload.nominated_node and not decision.nominated:
            cluster.clear_nomination(workload.key)
            refused.clear()
        plan = refused[_kind(workload)] = Plan(sandbox, decision, _wait(decision))
        return plan


def _kind(workload: engine.Workload) -> str:
    return repr(replace(workload, key="", name=""))


def _wait(decision: engine.Decision) -> Wait:
    suggestions = (decision.explanation or {}).get("suggestions")
    suggestion = suggestions[0]["text"] if suggestions else ""
    return Wait(
        WAITING_REASONS[decision.outcome], decision.message or "", suggestion, decision.nominated or ""
    )
