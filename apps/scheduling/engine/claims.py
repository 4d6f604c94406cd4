"""Whom a workload may evict in a cluster that has shares or gangs, and on what grounds.

A guarantee goes before priority, and priority before fairness among borrowers. Each eviction serves one of
these at no cost to an earlier one, so no projects can evict each other in a circle.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property, reduce

from apps.scheduling.engine.model import SPARED, Workload
from apps.scheduling.engine.shares import NOTHING, RESOURCES, Amounts, minus, needs_of, plus
from apps.scheduling.engine.view.cluster import Cluster
from cubespec.quantity import format_bytes
from cubespec.reasons import Reason

MEBIBYTE = 1 << 20


def waits_for(cluster: Cluster, workload: Workload, leaving: Workload) -> bool:
    """Whether it counts on the room of one that is on its way out."""
    return bool(cluster.ledger.shares or workload.gang) or leaving.standing < workload.evicts_below


def turn(
    cluster: Cluster, project: str, priority: int, requests: Mapping[str, int] | None
) -> tuple[bool, int, float]:
    """Sorts the heads of the projects' queues. With no requests, by what each uses now."""
    share, used = cluster.ledger.share(project), cluster.ledger.used(project)
    used = used if requests is None else plus(used, needs_of(requests))
    if share.covers(used):
        return False, -priority, share.filled(used)
    return True, -priority, share.dominant(used, cluster.capacity())


class Claim:
    """Valid until the cluster changes."""

    def __init__(self, cluster: Cluster, workload: Workload) -> None:
        self._cluster, self._ledger, self._workload = cluster, cluster.ledger, workload
        self._share, self._used = self._ledger.share(workload.namespace), self._ledger.used_with(workload)
        self._capacity = cluster.capacity()
        self._dominant: dict[str, float] = {}
        self.is_guaranteed = self._share.covers(self._used)

    @cached_property
    def _own_dominant(self) -> float:
        return self._share.dominant(self._used, self._capacity)

    def _dominant_of(self, project: str) -> float:
        if project not in self._dominant:
            share, used = self._ledger.share(project), self._ledger.used(project)
            self._dominant[project] = share.dominant(used, self._capacity)
        return self._dominant[project]

    def with_mates(self, victim: Workload) -> Collection[Workload]:
        """All that go if it does."""
        return self._ledger.gangs.get(victim.gang, {victim.key: victim}).values()

    def _size(self, victim: Workload) -> Amounts:
        return reduce(plus, (needs_of(it.requests) for it in self.with_mates(victim)))

    def grounds(self, victim: Workload, taken: Amounts = NOTHING) -> Reason | None:
        """`taken` is what the victim's project gives up besides."""
        mine = self._workload
        if victim.idle_cost is not None:
            return Reason.IDLE
        if mine.is_uploading or (mine.gang and victim.gang == mine.gang):
            return None
        if any(it.priority == SPARED for it in self.with_mates(victim)):
            return None
        is_lower = victim.priority < mine.evicts_below
        if victim.namespace == mine.namespace or not self._ledger.shares:
            return (
                Reason.PREEMPTED
                if is_lower
                else Reason.TIME_SLICE_ENDED
                if self._has_had_its_turn(victim)
                else None
            )
        share, used = self._ledger.share(victim.namespace), self._ledger.used(victim.namespace)
        if not share.can_give(used, taken := plus(taken, self._size(victim))):
            return None
        # One that is starting may have begun work that it could not save, so it is waited for.
        if self.is_guaranteed and not victim.starting:
            return Reason.RECLAIMED
        if is_lower:
            return Reason.PREEMPTED
        if not (mine.may_preempt and self._is_an_equal(victim)):
            return None
        left = share.dominant(minus(used, taken), self._capacity)
        return Reason.RECLAIMED if self._dominant_of(victim.namespace) > self._own_dominant <= left else None

    def _is_an_equal(self, victim: Workload) -> bool:
        """Between equals, nothing is evicted that would lose work or exceed a budget."""
        is_covered = any(it.allowed < 1 for it in self._cluster.budgets_over(victim))
        is_safe = all(it.is_pausable and not it.starting for it in self.with_mates(victim))
        return victim.priority == self._workload.priority and is_safe and not is_covered

    def _has_had_its_turn(self, victim: Workload) -> bool:
        ends = self._share.turn_ends(victim)
        return ends is not None and ends <= self._cluster.now and self._is_an_equal(victim)

    def harm(self, victim: Workload) -> tuple[float, ...]:
        """Sorts the victims that are taken first to the front."""
        if victim.idle_cost is not None:
            return (-1, victim.idle_cost)
        is_own = victim.namespace == self._workload.namespace
        started = math.inf if victim.start_time is None else victim.start_time
        takes_turns = is_own and victim.priority == self._workload.priority
        return (
            is_own and self.is_guaranteed,
            victim.priority,
            takes_turns,
            -self._dominant_of(victim.namespace),
            started if takes_turns else len(self.with_mates(victim)),
            not victim.is_pausable,
            -started,
        )

    def candidates(self, node: str, first: Amounts | None = None) -> list[Workload]:
        """As many as may go together, the least harmful first, or those of one size before all."""
        chosen: list[Workload] = []
        taken: dict[str, Amounts] = defaultdict(lambda: NOTHING)
        gangs: set[str] = set()
        residents = self._cluster.workloads_on(node)
        for it in sorted(residents, key=lambda it: (needs_of(it.requests) != first, self.harm(it), it.key)):
            if it.terminating:
                chosen += [it] if waits_for(self._cluster, self._workload, it) else []
            elif it.gang in gangs:
                chosen.append(it)
            elif grounds := self.grounds(it, taken[it.namespace]):
                chosen.append(it)
                gangs |= {it.gang} - {""}
                if grounds is not Reason.IDLE:
                    taken[it.namespace] = plus(taken[it.namespace], self._size(it))
        return chosen

    def note(self) -> str:
        """What its project's share has to do with a wait for room."""
        project, used = self._workload.namespace, self._ledger.used(self._workload.namespace)
        if self._share.guarantee == NOTHING:
            return f"It waits because {project} has no guarantee, and no room is left for it to borrow"
        if self.is_guaranteed:
            return f"It is within the share of {project}, but no borrower can give up the room that it needs"
        is_over = not self._share.covers(used)
        excess = zip(RESOURCES, self._share.guarantee, used if is_over else self._used, strict=True)
        amounts = " and ".join(_worded(name, it - own) for name, own, it in excess if 0 < own < it)
        return f"It waits because {project} {'is' if is_over else 'would be'} over its share by {amounts}"


def _worded(resource: str, amount: int) -> str:
    if resource == RESOURCES[0]:
        return f"{amount / 1000:.3f}".rstrip("0").rstrip(".") + " CPU"
    return f"{format_bytes(-(-amount // MEBIBYTE) * MEBIBYTE)} of memory"
