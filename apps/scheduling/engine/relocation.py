"""Plans where a node's workloads go when it is drained or lost. A drain carries out this very plan."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from random import Random

from apps.scheduling.engine.decision import Decision, Outcome
from apps.scheduling.engine.gangs import decide_gang
from apps.scheduling.engine.model import SPARED, Node, Workload, as_waiting
from apps.scheduling.engine.profiles import DEFAULT, Profile
from apps.scheduling.engine.scheduler import decide
from apps.scheduling.engine.view.cluster import Cluster
from apps.scheduling.engine.whatif import settle
from cubespec.reasons import Fate

KEEPS_MEMORY = (Fate.RESUMES, Fate.FROM_CHECKPOINT)
NEEDS_ROOM = (*KEEPS_MEMORY, Fate.RESTARTS, Fate.REPLACED)


@dataclass(frozen=True, slots=True)
class Departure:
    """What a workload does not say about leaving its node."""

    fate: Fate = Fate.RESUMES
    is_ready: bool = True  # One that is not ready counts for no budget.
    priority: int | None = None  # Its own, which a workload that is spared does not show.


@dataclass(frozen=True, slots=True)
class Move:
    """What becomes of one workload. It has a decision if it, or its replacement, needs a node."""

    workload: Workload
    decision: Decision | None = None
    blocked_by: tuple[str, ...] = ()
    # The key of the moved workload that pushes this one out; None for those of the node itself.
    preempted_by: str | None = None
    fate: Fate = Fate.RESUMES
    # No room is held for it, so the scheduler decides when its time comes.
    is_forecast: bool = False

    @property
    def destination(self) -> str | None:
        decision = self.decision
        if not decision or decision.outcome is Outcome.UNSCHEDULABLE:
            return None
        return decision.node or decision.nominated


Departures = Callable[[Workload], Departure]


def _usual(workload: Workload) -> Departure:
    return Departure(Fate.RESUMES if workload.is_pausable else Fate.TERMINATED)


def what_if_drained(
    cluster: Cluster,
    node: str,
    profiles: Mapping[str, Profile] | None = None,
    *,
    seed: int = 0,
    departures: Departures = _usual,
    only_now: bool = False,
) -> list[Move]:
    """The node is cordoned, and its workloads leave in rounds, each as large as the budgets allow.

    With `only_now`, the plan ends after the first round.
    """
    with cluster.trial():
        cluster.set_node(replace(_existing(cluster, node), cordoned=True))
        plan = _Plan(cluster, profiles, departures, seed, leaves=node)
        left: list[Move] = []
        held: dict[str, Move] = {}
        for move in plan.residents(node):
            (plan.moves if move.fate is Fate.STAYS else left).append(move)
        is_first = True
        while left:
            leaving, held = [], {}
            for move in left:
                budgets = plan.budgets_against(move.workload)
                if budgets or (is_first and plan.is_spared(move.workload)):
                    held[move.workload.key] = replace(move, blocked_by=budgets, fate=Fate.STAYS)
                else:
                    leaving.append(move)
                    plan.take_down(move.workload)
            plan.relocate(leaving)
            if only_now or not (leaving or is_first):
                break
            is_first, left = False, [it for it in left if it.workload.key in held]
        return [*plan.moves, *held.values()]


def what_if_lost(
    cluster: Cluster,
    node: str,
    profiles: Mapping[str, Profile] | None = None,
    *,
    seed: int = 0,
    departures: Departures = _usual,
) -> list[Move]:
    """All of the node's workloads go down at once, whatever the budgets."""
    with cluster.trial():
        cluster.set_node(replace(_existing(cluster, node), ready=False))
        plan = _Plan(cluster, profiles, departures, seed)
        lost = [replace(it, is_forecast=True) for it in plan.residents(node)]
        for move in lost:
            plan.take_down(move.workload)
        for workload in cluster.workloads_on(node):
            cluster.remove_workload(workload.key)
        plan.relocate(lost)
        return plan.moves


def _existing(cluster: Cluster, name: str) -> Node:
    if node := cluster.node(name):
        return node
    raise LookupError(f"there is no node {name}")


def _queue_order(move: Move) -> tuple[int, bool, float, float, str]:
    """A replacement is newer than all the others."""
    it = move.workload
    return -it.priority, move.fate is Fate.REPLACED, it.arrived, it.start_time or 0, it.key


class _Plan:
    def __init__(
        self,
        cluster: Cluster,
        profiles: Mapping[str, Profile] | None,
        departures: Departures,
        seed: int,
        leaves: str = "",
    ) -> None:
        self._cluster, self._profiles, self._departures = cluster, profiles, departures
        self._seed, self._drained = seed, leaves
        self._budgets = list(cluster.budgets.values())
        self._down: Counter[tuple[str, str]] = Counter()  # By budget.
        self.moves: list[Move] = []

    def _move_of(self, workload: Workload, cause: Move | None = None) -> Move:
        departure = self._departures(workload)
        workload = workload if departure.priority is None else replace(workload, priority=departure.priority)
        is_forecast = bool(workload.gang or (cause and cause.is_forecast))
        by = cause.workload.key if cause else None
        return Move(workload, preempted_by=by, fate=departure.fate, is_forecast=is_forecast)

    def residents(self, node: str) -> list[Move]:
        staying = (it for it in self._cluster.workloads_on(node) if not it.terminating)
        return sorted(map(self._move_of, staying), key=_queue_order)

    def is_spared(self, workload: Workload) -> bool:
        return bool((present := self._cluster.workload(workload.key)) and present.priority == SPARED)

    def budgets_against(self, workload: Workload) -> tuple[str, ...]:
        budgets = self._cluster.budgets_over(workload) if self._departures(workload).is_ready else []
        return tuple(sorted(it.name for it in budgets if it.allowed < 1))

    def take_down(self, workload: Workload) -> None:
        self._cluster.remove_workload(workload.key)
        self._count_down(workload, 1)

    def _count_down(self, workload: Workload, change: int) -> None:
        if self._departures(workload).is_ready:
            self._down.update({it.key: change for it in self._cluster.budgets_over(workload)})
        self._cluster.set_budgets(
            replace(it, allowed=max(0, it.allowed - self._down[it.key])) for it in self._budgets
        )

    def relocate(self, leaving: list[Move]) -> None:
        """Victims join the queue. None has a claim on the room of its preemptor, so the chain ends."""
        queue, first = sorted((_queue_order(it), it) for it in leaving), len(self.moves)
        while queue:
            together = [heapq.heappop(queue)[1]]
            if gang := together[0].workload.gang:
                together += [it for _, it in queue if it.workload.gang == gang]
                queue = sorted(it for it in queue if it[1].workload.gang != gang)
                for member in list(self._cluster.ledger.gangs.get(gang, {}).values()):
                    together.append(self._move_of(member, together[0]))
                    self.take_down(member)
            for move in self._placed(together):
                self.moves.append(move)
                for victim in move.decision.victims if move.decision else ():
                    assert move.decision
                    # The idle stay asleep, and those that are only moved have their room already.
                    if victim.idle_cost is None and victim.key not in move.decision.destinations:
                        self._count_down(victim, 1)
                        pushed = self._move_of(victim, move)
                        heapq.heappush(queue, (_queue_order(pushed), pushed))
        for move in self.moves[first:]:
            if move.destination:  # It is soon ready again, and hands its allowance on.
                self._count_down(move.workload, -1)

    def _placed(self, together: list[Move]) -> Iterator[Move]:
        """One workload, or a gang."""
        yield from (it for it in together if it.fate not in NEEDS_ROOM)
        if not (moves := [it for it in together if it.fate in NEEDS_ROOM]):
            return
        waiting = list(map(self._as_queued, moves))
        name = waiting[0].scheduler_name
        if not (profile := self._profiles.get(name) if self._profiles else DEFAULT):
            message = f"No profile is named {name}: an outside scheduler must bind it."
            decisions = [Decision(Outcome.UNSCHEDULABLE, message=message)] * len(moves)
        elif waiting[0].gang:
            decisions = decide_gang(self._cluster, waiting, profile)
        else:
            decisions = [self._decide(waiting[0], profile.patient, moves[0].is_forecast)]
        for move, workload, decision in zip(moves, waiting, decisions, strict=True):
            if decision.outcome is not Outcome.UNSCHEDULABLE:
                settle(self._cluster, workload, decision)
            # Nobody is evicted for a replacement before its owner has made it.
            is_forecast = move.is_forecast or (move.fate is Fate.REPLACED and bool(decision.victims))
            yield replace(move, decision=decision, is_forecast=is_forecast)

    def _as_queued(self, move: Move) -> Workload:
        workload = move.workload
        if move.fate not in KEEPS_MEMORY:
            return as_waiting(workload, platform="", saved_platform=None, paused_on="")
        if workload.starting or not (left := self._cluster.node(workload.node or "")):
            return as_waiting(workload)
        return as_waiting(workload, platform=left.platform, paused_on=left.name)

    def _decide(self, workload: Workload, profile: Profile, is_forecast: bool) -> Decision:
        """One that tolerates the cordon comes back to a drained node only if it fits nowhere else."""
        tried = [workload]
        if self._drained and workload.tolerations and not is_forecast:
            tried.insert(0, replace(workload, avoid_nodes={self._drained, *workload.avoid_nodes}))
        for each in tried:
            decision = decide(self._cluster, each, profile, rng=Random(self._seed))
            if decision.outcome is not Outcome.UNSCHEDULABLE:
                break
        if decision.node:  # By name, so that every process makes the same plan.
            decision.node = decision.best[0]
        return decision
