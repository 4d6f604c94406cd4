"""Chooses whom to evict, and where, as kube-scheduler does."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from random import Random
from typing import Any

import numpy as np

from apps.scheduling.engine.arrays import Ints, Mask
from apps.scheduling.engine.model import Workload
from apps.scheduling.engine.profiles import Profile
from apps.scheduling.engine.scene import Group, Scene
from apps.scheduling.engine.verdict import Verdict, summarize
from apps.scheduling.engine.view.cluster import Cluster
from apps.scheduling.engine.view.tallies import HEADCOUNT, Below
from cubespec.reasons import Reason

# Kubernetes compares a tenth of the nodes where eviction may help, but at least this many.
MIN_CANDIDATES = 100
_PRIORITY_OFFSET = 2**31


@dataclass(frozen=True, slots=True)
class Eviction:
    node: str
    # Most important first. Empty when those that are already leaving free enough.
    victims: tuple[Workload, ...]
    budget_violations: int
    # As in a decision.
    grounds: Mapping[str, Reason] = field(default_factory=dict)
    destinations: Mapping[str, str] = field(default_factory=dict)

    def harm(self) -> tuple[float, ...]:
        if not self.victims:
            return (-1,)
        top, busy = self.victims[0], [it for it in self.victims if it.idle_cost is None]
        return (
            self.budget_violations,
            top.standing,
            # With the offset, one more victim always adds harm, even at a negative priority.
            sum(victim.priority + _PRIORITY_OFFSET for victim in busy),
            len(busy),
            sum(victim.idle_cost or 0 for victim in self.victims),
            -_started(top),
        )


def importance(workload: Workload) -> tuple[int, float, str]:
    """Sorts higher priority first, then the one that has run longer. Then the idle, the cheapest last."""
    cost = workload.idle_cost
    return -workload.standing, _started(workload) if cost is None else -cost, workload.key


def find_eviction(verdict: Verdict, profile: Profile, rng: Random) -> Eviction | str:
    """The least harmful eviction that makes room, or Kubernetes' sentence on why there is none."""
    cluster, workload, total = verdict.scene.cluster, verdict.scene.workload, verdict.scene.size
    curable = ~verdict.incurable()
    with_victims = np.zeros(total, dtype=np.bool_)
    if (
        curable.any()
        and min(cluster.census.priorities, default=workload.evicts_below) < workload.evicts_below
    ):
        with_victims = curable & (cluster.census.sums(Below(HEADCOUNT, workload.evicts_below)) > 0)
    reasons = why_not(curable, with_victims)
    if with_victims.any():
        emptied = Scene(
            cluster, workload, gone=lambda tally: cluster.census.sums(Below(tally, workload.evicts_below))
        )
        without_lower = Verdict(emptied, profile.lasting_filters)
        rows = np.flatnonzero(with_victims & without_lower.feasible)
        if len(rows):
            sample = max(MIN_CANDIDATES, int(np.count_nonzero(curable)) // 10)
            rows = np.roll(rows, rng.randrange(len(rows)))
            if eviction := _least_harmful(cluster, workload, profile, rows, sample):
                return eviction
            reasons["node(s) got different answers from the same filter"] = len(rows)
        reasons += without_lower.reasons(among=with_victims)
    return summarize(total, reasons)


def why_not(curable: Mask, with_victims: Mask) -> Counter[str]:
    return Counter(
        {
            "Preemption is not helpful for scheduling": int(np.count_nonzero(~curable)),
            "No preemption victims found for incoming pod": int(np.count_nonzero(curable & ~with_victims)),
        }
    )


def _least_harmful(
    cluster: Cluster, workload: Workload, profile: Profile, rows: Ints, sample: int
) -> Eviction | None:
    def lower(node: str) -> list[Workload]:
        return [other for other in cluster.workloads_on(node) if other.standing < workload.evicts_below]

    evictions: list[Eviction] = []
    for start in range(0, len(rows), sample):
        evictions += fewest_victims(cluster, workload, profile, rows[start : start + sample], lower)
        if any(not eviction.budget_violations for eviction in evictions):
            break
    return min(evictions, key=Eviction.harm, default=None)


def fewest_victims(
    cluster: Cluster,
    workload: Workload,
    profile: Profile,
    rows: Ints,
    candidates: Callable[[str], list[Workload]],
    order: Callable[[Workload], Any] = importance,
) -> list[Eviction]:
    """Take all candidates off each node, then put back in that order those that leave enough room.

    Every node takes each step together, so the filters run once for each step and not for each workload.
    """
    names = [cluster.nodes.all[row].name for row in rows]
    members: list[Workload] = []
    positions: list[int] = []
    firsts, lengths, protected = [], [], []
    for position, name in enumerate(names):
        lower = candidates(name)
        guarded, others = _by_budget(cluster, sorted((it for it in lower if not it.terminating), key=order))
        firsts.append(len(members))
        lengths.append(len(guarded) + len(others))
        protected.append(len(guarded))
        # Those that are leaving anyway come last, and are never put back.
        members += [*guarded, *others, *(other for other in lower if other.terminating)]
        positions += [position] * len(lower)

    gone = Group(cluster, len(rows), members, positions)
    scene = Scene(cluster, workload, rows, gone.share)
    first_of, length_of = np.array(firsts), np.array(lengths)
    for step in range(max(lengths)):
        active = length_of > step
        returning = first_of[active] + step
        gone.included[returning] = False
        gone.included[returning] = ~Verdict(scene, profile.lasting_filters).feasible[active]

    # A plugin that broke half way has rejected every return. Nobody is evicted on its word.
    evictions = []
    for position in np.flatnonzero(Verdict(scene, profile.lasting_filters).feasible).tolist():
        first = firsts[position]
        evicted = np.flatnonzero(gone.included[first : first + lengths[position]]).tolist()
        victims = sorted((members[first + index] for index in evicted), key=order)
        violations = sum(index < protected[position] for index in evicted)
        evictions.append(Eviction(names[position], tuple(victims), violations))
    return evictions


def _by_budget(cluster: Cluster, workloads: list[Workload]) -> tuple[list[Workload], list[Workload]]:
    """Those whose eviction would exceed a budget if all before them went too, and the rest."""
    if not cluster.budgets:
        return [], workloads
    guarded: list[Workload] = []
    others: list[Workload] = []
    spent: Counter[tuple[str, str]] = Counter()
    for workload in workloads:
        exceeds = False
        for budget in (
            cluster.budgets_over(workload) if workload.labels and workload.idle_cost is None else ()
        ):
            # kube-scheduler passes over a budget whose selector is empty.
            if budget.selector and (budget.selector.match_labels or budget.selector.match_expressions):
                spent[budget.key] += 1
                exceeds |= spent[budget.key] > budget.allowed
        (guarded if exceeds else others).append(workload)
    return guarded, others


def _started(workload: Workload) -> float:
    return math.inf if workload.start_time is None else workload.start_time
