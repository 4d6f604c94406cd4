"""Questions that take several decisions. Each leaves the cluster as it found it.

They look past the cap on concurrent starts, which only delays.
"""

from collections import Counter
from dataclasses import dataclass, replace
from random import Random

from apps.scheduling.engine.claims import waits_for
from apps.scheduling.engine.decision import Decision
from apps.scheduling.engine.model import Workload, as_waiting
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
