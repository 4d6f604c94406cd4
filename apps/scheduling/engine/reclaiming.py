"""Chooses whom to evict, and where, in a cluster that has shares or gangs."""

from dataclasses import replace
from functools import cache, partial
from random import Random

import numpy as np

from apps.scheduling.engine.arrays import Ints
from apps.scheduling.engine.claims import Claim, waits_for
from apps.scheduling.engine.model import Workload
from apps.scheduling.engine.preemption import MIN_CANDIDATES, Eviction, fewest_victims, why_not
from apps.scheduling.engine.profiles import Profile
from apps.scheduling.engine.scene import Scene
from apps.scheduling.engine.shares import Amounts, needs_of
from apps.scheduling.engine.verdict import Verdict, summarize
from apps.scheduling.engine.view.cluster import Cluster
from cubespec.reasons import Reason

MOST_SIZES = 8


def find_eviction(verdict: Verdict, profile: Profile, rng: Random) -> Eviction | str:
    """As that of `preemption`, among the victims that the workload has a claim on."""
    cluster, workload, curable = verdict.scene.cluster, verdict.scene.workload, ~verdict.incurable()
    claim = Claim(cluster, workload)
    rows = np.flatnonzero(curable)
    rows = np.roll(rows, rng.randrange(len(rows))) if len(rows) else rows
    hopeful = _nodes_with_victims(cluster, claim, workload) if len(rows) else set()
    rows = np.array([row for row in rows.tolist() if cluster.nodes.all[row].name in hopeful], dtype=np.int64)
    evictions: list[Eviction] = []
    for start in range(0, len(rows), MIN_CANDIDATES):
        evictions += _on_nodes(cluster, claim, workload, profile, rows[start : start + MIN_CANDIDATES])
        if any(not it.budget_violations for it in evictions):
            break
    if not evictions:
        return summarize(verdict.scene.size, why_not(curable, np.zeros_like(curable)))
    return _with_gangs(cluster, claim, workload, profile, min(evictions, key=partial(_harm, claim)))


def _nodes_with_victims(cluster: Cluster, claim: Claim, workload: Workload) -> set[str]:
    """Like workloads get the same answer, so each kind is asked about once."""
    nodes: set[str] = set()
    answers: dict[tuple[object, ...], bool] = {}
    takes_turns = cluster.ledger.share(workload.namespace).time_slice is not None
    for node, residents in cluster.census.by_node.items():
        for it in residents.values():
            kind = (it.namespace, it.priority, it.gang, it.starting, it.is_pausable, *it.requests.items())
            if it.terminating or it.idle_cost is not None:
                may_go = not it.terminating or waits_for(cluster, workload, it)
            elif cluster.budgets or (takes_turns and it.namespace == workload.namespace):
                may_go = bool(claim.grounds(it))
            else:
                may_go = (
                    answers[kind] if kind in answers else answers.setdefault(kind, bool(claim.grounds(it)))
                )
            if may_go and node:
                nodes.add(node)
                break
    return nodes


def _on_nodes(
    cluster: Cluster, claim: Claim, workload: Workload, profile: Profile, rows: Ints
) -> list[Eviction]:
    """A project may be able to give up a small sandbox or a large one but not both, so each is tried."""

    @cache
    def sizes(node: str) -> list[Amounts]:
        found = {needs_of(it.requests) for it in cluster.workloads_on(node)}
        return sorted(found, reverse=True)[:MOST_SIZES] if len(found) > 1 and cluster.ledger.shares else []

    def candidates(number: int, node: str) -> list[Workload]:
        return claim.candidates(node, sizes(node)[number] if number >= 0 else None)

    def order(victim: Workload) -> tuple[object, ...]:
        return *(-it for it in claim.harm(victim)), victim.key

    for number in range(-1, MOST_SIZES):
        if number >= 0:
            rows = rows[[len(sizes(cluster.nodes.all[row].name)) > number for row in rows]]
        if not len(rows):
            break
        found = fewest_victims(cluster, workload, profile, rows, partial(candidates, number), order)
        if found := [it for it in found if not it.budget_violations or _overrides_budgets(claim, it)]:
            return found
    return []


def _overrides_budgets(claim: Claim, eviction: Eviction) -> bool:
    firm = {Reason.IDLE, Reason.PREEMPTED, *([Reason.RECLAIMED] if claim.is_guaranteed else [])}
    return all(claim.grounds(it) in firm for it in eviction.victims)


def _harm(claim: Claim, eviction: Eviction) -> tuple[object, ...]:
    if not eviction.victims:
        return (-1,)
    worst = max(map(claim.harm, eviction.victims))
    count = len({mate.key for it in eviction.victims for mate in claim.with_mates(it)})
    return eviction.budget_violations, worst[:4], count, worst[4:]


def _with_gangs(
    cluster: Cluster, claim: Claim, workload: Workload, profile: Profile, eviction: Eviction
) -> Eviction:
    """A victim's whole gang goes with it, which may spare other victims."""
    grounds = {it.key: claim.grounds(it) or Reason.PREEMPTED for it in eviction.victims}
    victims = {it.key: it for it in eviction.victims}
    if mates := {
        it.key: it for one in eviction.victims for it in claim.with_mates(one) if it.key not in victims
    }:
        victims |= mates
        grounds |= dict.fromkeys(mates, Reason.WITH_ITS_GANG)
        row = np.array([cluster.nodes.row_of[eviction.node]])
        with cluster.trial():
            leaving = [it.key for it in cluster.workloads_on(eviction.node) if it.terminating]
            for key in (*victims, *leaving):
                cluster.remove_workload(key)
            for single in (it for it in eviction.victims if not it.gang):
                cluster.set_workload(single)
                if Verdict(Scene(cluster, workload, row), profile.lasting_filters).feasible[0]:
                    del victims[single.key], grounds[single.key]
                else:
                    cluster.remove_workload(single.key)
    return replace(eviction, victims=tuple(victims.values()), grounds=grounds)
