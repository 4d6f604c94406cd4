"""Makes room on one node, or empties nodes, by moving workloads that provably fit elsewhere."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from random import Random

import numpy as np

from apps.scheduling.engine.arrays import Ints
from apps.scheduling.engine.model import SPARED, Workload, as_waiting
from apps.scheduling.engine.preemption import Eviction, fewest_victims
from apps.scheduling.engine.profiles import BUILT_IN_PROFILES, Profile, build_profile
from apps.scheduling.engine.ranking import Ranking
from apps.scheduling.engine.scene import Scene
from apps.scheduling.engine.shares import RESOURCES
from apps.scheduling.engine.verdict import Verdict
from apps.scheduling.engine.view.cluster import Cluster
from apps.scheduling.engine.view.nodes import allocatable
from apps.scheduling.engine.view.tallies import Requested
from cubespec.quantity import format_bytes
from cubespec.reasons import Reason

NODES_TRIED, TRIES_ON_A_NODE, NODES_LOOKED_AT = 16, 4, 200
_PACKING = build_profile("binpack", BUILT_IN_PROFILES["binpack"])


@dataclass(frozen=True, slots=True)
class Emptying:
    """With an obstacle, the node stays as it is."""

    node: str
    workloads: Sequence[Workload] = ()
    destinations: Mapping[str, str] = field(default_factory=dict)
    obstacle: str = ""


def moved_bytes(workloads: Collection[Workload]) -> int:
    """At most the whole of their memory is saved."""
    return sum(it.vm_memory for it in workloads)


def _why_it_stays(workload: Workload, profiles: Mapping[str, Profile]) -> str:
    reasons = {
        "would be ended, not paused": not workload.is_pausable,
        "is in a gang": workload.gang,
        "has a volume there": workload.volumes,
        "is placed by an outside scheduler": workload.scheduler_name not in profiles,
        "cannot be paused just now": workload.starting or workload.priority == SPARED,
    }
    return next((text for text, holds in reasons.items() if holds), "")


def _rehouse(
    cluster: Cluster, workload: Workload, avoided: Collection[str], profile: Profile, rng: Random
) -> str | None:
    """Bind one that has been taken off its node where there is free room for it."""
    left = cluster.node(workload.node or "")
    assert left
    moved = as_waiting(workload, avoid_nodes=frozenset(avoided), platform=left.platform, paused_on=left.name)
    if not len(rows := np.flatnonzero(Verdict(Scene(cluster, moved), profile.lasting_filters).feasible)):
        return None
    ranking = Ranking(Scene(cluster, moved, rows), profile)
    cluster.bind(moved, node := ranking.name(ranking.choose(rng)))
    return node


def _free(cluster: Cluster) -> list[Ints]:
    return [allocatable(cluster.nodes, it) - cluster.census.sums(Requested(it)) for it in RESOURCES]


def find_move(verdict: Verdict, profile: Profile, rng: Random) -> Eviction | None:
    """The move of the fewest bytes that makes room. It disturbs none of a higher priority."""
    cluster, workload, free = verdict.scene.cluster, verdict.scene.workload, _free(verdict.scene.cluster)
    wanted = [workload.request(it) for it in RESOURCES]
    if any(np.maximum(room, 0).sum() < amount for room, amount in zip(free, wanted, strict=True)):
        return None
    lacking = sum(np.maximum(1 - room / max(amount, 1), 0) for room, amount in zip(free, wanted, strict=True))
    rows = np.flatnonzero(~verdict.incurable())
    nearest = rows[np.argsort(np.asarray(lacking)[rows], kind="stable")[:NODES_TRIED]]
    moves = (_move_off(cluster, workload, profile, row, free, rng) for row in nearest.tolist())
    return min(filter(None, moves), key=lambda it: moved_bytes(it.victims), default=None)


def _move_off(
    cluster: Cluster, workload: Workload, profile: Profile, row: int, free: list[Ints], rng: Random
) -> Eviction | None:
    def may_fit_elsewhere(other: Workload) -> bool:
        fits = (free[0] >= other.request(RESOURCES[0])) & (free[1] >= other.request(RESOURCES[1]))
        return bool(np.count_nonzero(fits) > fits[row])

    node, profiles, most = cluster.nodes.all[row].name, profile.others, profile.spec.max_moved_bytes or 0
    movable = [
        it
        for it in cluster.workloads_on(node)
        if not (it.terminating or it.priority > workload.priority or _why_it_stays(it, profiles))
        and it.vm_memory <= most
        and all(budget.allowed for budget in cluster.budgets_over(it))
        and may_fit_elsewhere(it)
    ]
    for _ in range(TRIES_ON_A_NODE):
        found = fewest_victims(
            cluster, workload, profile, np.array([row]), lambda _: movable, lambda it: (-it.vm_memory, it.key)
        )
        if not found or not (victims := found[0].victims):
            return None
        with cluster.trial():
            destinations, stuck = _rehouse_all(cluster, victims, {node}, profiles, rng, workload)
            cluster.remove_workload(workload.key)  # Where they went may matter to its own rules.
            fits = Verdict(Scene(cluster, workload, np.array([row])), profile.lasting_filters).feasible[0]
        if fits and not stuck and moved_bytes(victims) <= most:
            grounds = dict.fromkeys(destinations, Reason.MOVED)
            return replace(found[0], grounds=grounds, destinations=destinations)
        movable.remove(stuck[0] if stuck else victims[-1])
    return None


def _rehouse_all(
    cluster: Cluster,
    workloads: Sequence[Workload],
    avoided: Collection[str],
    profiles: Mapping[str, Profile],
    rng: Random,
    successor: Workload | None = None,
) -> tuple[dict[str, str], tuple[Workload, str] | None]:
    """Where each goes, or the first that cannot, and why. The successor takes their place."""
    destinations: dict[str, str] = {}
    for workload in workloads:
        if spent := next((it for it in cluster.budgets_over(workload) if it.allowed < 1), None):
            return {}, (workload, f"is held by the budget {spent.name}")
        cluster.charge_budgets(workload)
        cluster.remove_workload(workload.key)
    if successor and workloads[0].node:
        cluster.bind(successor, workloads[0].node)
    for workload in sorted(workloads, key=lambda it: [-it.request(name) for name in RESOURCES]):
        packing = replace(_PACKING, filters=profiles[workload.scheduler_name].filters)
        if not (node := _rehouse(cluster, workload, avoided, packing, rng)):
            return {}, (workload, "fits on no other node that is in use")
        destinations[workload.key] = node
    return destinations, None


def plan_rebalance(
    cluster: Cluster, profiles: Mapping[str, Profile], *, most_nodes: int, most_bytes: int | None = None
) -> list[Emptying]:
    """Which nodes can be emptied into the others that are in use, the cheapest first."""

    def staying(node: str) -> list[Workload]:
        return sorted((it for it in cluster.workloads_on(node) if not it.terminating), key=lambda it: it.key)

    in_use = {it.name: moved_bytes(found) for it in cluster.nodes.all if (found := staying(it.name))}
    avoided, filled = {it.name for it in cluster.nodes.all} - in_use.keys(), set[str]()
    plans: list[Emptying] = []
    with cluster.trial():
        for node in sorted(in_use, key=lambda it: (in_use[it], it))[:NODES_LOOKED_AT]:
            if node in filled or sum(not it.obstacle for it in plans) >= most_nodes:
                continue
            plans.append(plan := _empty(cluster, node, staying(node), avoided | {node}, profiles, most_bytes))
            for workload in plan.workloads:
                cluster.charge_budgets(workload)
                cluster.bind(as_waiting(workload), plan.destinations[workload.key])
            if not plan.obstacle:
                avoided.add(node)
                filled.update(plan.destinations.values())
                most_bytes = most_bytes and most_bytes - in_use[node]
    return plans


def _empty(
    cluster: Cluster,
    node: str,
    workloads: list[Workload],
    avoided: set[str],
    profiles: Mapping[str, Profile],
    most_bytes: int | None,
) -> Emptying:
    if not (found := cluster.node(node)) or not found.ready:
        return Emptying(node, obstacle="It is not ready.")
    if most_bytes is not None and moved_bytes(workloads) > most_bytes:
        return Emptying(
            node, obstacle=f"It holds {format_bytes(moved_bytes(workloads))}, which is over the limit."
        )
    stuck = next(((it, why) for it in workloads if (why := _why_it_stays(it, profiles))), None)
    if not stuck:
        with cluster.trial():
            destinations, stuck = _rehouse_all(cluster, workloads, avoided, profiles, Random(0))
    if stuck:
        return Emptying(node, obstacle=f"{stuck[0].namespace}/{stuck[0].name} {stuck[1]}.")
    return Emptying(node, workloads, destinations)
