"""Questions that take several decisions. Each leaves the cluster as it found it.

They look past the cap on concurrent starts, which only delays.
"""

import heapq
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from random import Random

from apps.scheduling.engine.claims import waits_for
from apps.scheduling.engine.decision import Decision
from apps.scheduling.engine.model import Node, Workload, as_waiting
from apps.scheduling.engine.preemption import importance
from apps.scheduling.engine.profiles import DEFAULT, Profile
from apps.scheduling.engine.scheduler import decide
from apps.scheduling.engine.view.cluster import Cluster

MAX_COPIES = 10_000


@dataclass(frozen=True, slots=True)
class Headroom:
    count: int
    by_node: dict[str, int]
    # Why one more does not fit; None when counting stopped at the limit.
    message: str | None


@dataclass(frozen=True, slots=True)
class Move:
    """What becomes of one workload. It has a decision, unless a budget keeps it where it is."""

    workload: Workload
    decision: Decision | None = None
    blocked_by: tuple[str, ...] = ()
    # The key of the moved workload that pushes this one out; None for those of the node itself.
    preempted_by: str | None = None

    @property
    def destination(self) -> str | None:
        return (self.decision.node or self.decision.nominated) if self.decision else None


def what_if_placed(
    cluster: Cluster, workload: Workload, profile: Profile = DEFAULT, *, seed: int = 0
) -> Decision:
    """Where would this go, and whom would it evict?"""
    return decide(cluster, workload, profile.patient, rng=Random(seed), explain=True)


def how_many_fit(
    cluster: Cluster, workload: Workload, profile: Profile = DEFAULT, *, limit: int = 1000, seed: int = 0
) -> Headroom:
    """How many more like this fit without evicting anyone, counting their rules toward each other."""
    rng, profile = Random(seed), profile.patient
    placed: Counter[str] = Counter()
    message = None
    with cluster.trial():
        for number in range(min(limit, MAX_COPIES)):
            copy = replace(as_waiting(workload), key=f"{workload.key}\0{number}")
            decision = decide(cluster, copy, profile, rng=rng, preempt=False)
            if decision.node is None:
                message = decision.message
                break
            cluster.bind(copy, decision.node)
            placed[decision.node] += 1
    return Headroom(placed.total(), dict(placed), message)


def what_if_drained(
    cluster: Cluster, node: str, profiles: Mapping[str, Profile] | None = None, *, seed: int = 0
) -> list[Move]:
    """The node is cordoned and its workloads move one at a time, as far as budgets allow."""
    with cluster.trial():
        cluster.set_node(replace(_existing(cluster, node), cordoned=True))
        # One that tolerates the cordon must still leave.
        leaving = [replace(each, avoid_nodes={node, *each.avoid_nodes}) for each in _staying(cluster, node)]
        return _relocate(cluster, leaving, profiles or {}, Random(seed))


def what_if_lost(
    cluster: Cluster, node: str, profiles: Mapping[str, Profile] | None = None, *, seed: int = 0
) -> list[Move]:
    """All of the node's workloads go down at once, whatever the budgets, and look for another."""
    with cluster.trial():
        cluster.set_node(replace(_existing(cluster, node), ready=False))
        lost = _staying(cluster, node)
        for workload in cluster.workloads_on(node):
            cluster.remove_workload(workload.key)
        for workload in lost:
            cluster.charge_budgets(workload)
        return _relocate(cluster, lost, profiles or {}, Random(seed))


def settle(cluster: Cluster, workload: Workload, decision: Decision) -> None:
    """Skip ahead to when a decision has been carried out: its victims gone, the workload on its node."""
    for key in decision.displaced:
        cluster.clear_nomination(key)
    for victim in decision.victims:
        if victim.idle_cost is None:
            cluster.charge_budgets(victim)
        cluster.remove_workload(victim.key)
    if decision.nominated:
        for other in cluster.workloads_on(decision.nominated):
            if other.terminating and waits_for(cluster, workload, other):
                cluster.remove_workload(other.key)
    if node := decision.node or decision.nominated:
        cluster.bind(workload, node)
        for victim in (it for it in decision.victims if it.key in decision.destinations):
            cluster.bind(as_waiting(victim), decision.destinations[victim.key])
    else:
        cluster.clear_nomination(workload.key)


def _relocate(
    cluster: Cluster, workloads: list[Workload], profiles: Mapping[str, Profile], rng: Random
) -> list[Move]:
    # Victims join the queue. None has a claim on the room of its preemptor, so the chain ends.
    queue = sorted((importance(replace(workload, idle_cost=None)), Move(workload)) for workload in workloads)
    moves = []
    while queue:
        _, move = heapq.heappop(queue)
        workload = move.workload
        running = cluster.workload(workload.key) is not None
        exhausted = [budget.name for budget in cluster.budgets_over(workload) if budget.allowed < 1]
        if running and exhausted:
            moves.append(replace(move, blocked_by=tuple(sorted(exhausted))))
            continue
        cluster.remove_workload(workload.key)
        waiting, profile = as_waiting(workload), profiles.get(workload.scheduler_name, DEFAULT).patient
        move = replace(move, decision=(decision := decide(cluster, waiting, profile, rng=rng)))
        settle(cluster, waiting, decision)
        if running and not move.destination:
            # One that finds a node is soon healthy again, and hands its allowance on.
            cluster.charge_budgets(workload)
        for victim in decision.victims:
            if victim.idle_cost is None and victim.key not in decision.destinations:  # The idle stay asleep.
                heapq.heappush(queue, (importance(victim), Move(victim, preempted_by=workload.key)))
        moves.append(move)
    return moves


def _existing(cluster: Cluster, name: str) -> Node:
    if node := cluster.node(name):
        return node
    raise LookupError(f"there is no node {name}")


def _staying(cluster: Cluster, node: str) -> list[Workload]:
    return [workload for workload in cluster.workloads_on(node) if not workload.terminating]
