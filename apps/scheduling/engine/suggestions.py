"""The smallest changes that would let a waiting workload run. Each is tried before it is offered."""

from dataclasses import dataclass, replace

import numpy as np

from apps.scheduling.engine.arrays import Floats
from apps.scheduling.engine.claims import Claim
from apps.scheduling.engine.model import Workload
from apps.scheduling.engine.profiles import Profile
from apps.scheduling.engine.rejection import Rejection, Remedy
from apps.scheduling.engine.scene import Group, Scene
from apps.scheduling.engine.verdict import Verdict
from apps.scheduling.engine.view.cluster import Cluster
from apps.scheduling.engine.view.nodes import NodeTable, derived

MAX_SUGGESTIONS = 3
MAX_CHANGES = 3
_MAX_NODES_TRIED = 8
_MAX_PRIORITIES_TRIED = 8
# Giving up a whole rule ranks with halving a request.
_RULE_SACRIFICE = 0.5


@dataclass(frozen=True, slots=True)
class Suggestion:
    node: str
    changes: tuple[str, ...]
    is_last_resort: bool = False

    def __str__(self) -> str:
        return f"{', '.join(self.changes)} and {self.node} fits"


def suggest(verdict: Verdict, profile: Profile) -> list[Suggestion]:
    cluster, workload = verdict.scene.cluster, verdict.scene.workload
    rejections = [each for name in profile.lasting_filters for each in verdict.rejections.get(name, ())]
    distance = _distance(rejections, verdict.scene.size) + verdict.scene.of(_tie_breaks(cluster.nodes))
    found: dict[tuple[str, ...], Suggestion] = {}
    for row in _nearest_of_each_kind(rejections, distance):
        if len(found) < MAX_SUGGESTIONS and (remedies := _remedies(cluster, workload, profile, row)):
            changes, is_last_resort = (
                tuple(it.text for it in remedies),
                any(it.is_last_resort for it in remedies),
            )
            found.setdefault(changes, Suggestion(cluster.nodes.all[row].name, changes, is_last_resort))
    suggestions = sorted(found.values(), key=lambda suggestion: len(suggestion.changes))
    curable = np.flatnonzero(~verdict.incurable())
    if sum(not it.is_last_resort for it in suggestions) < MAX_SUGGESTIONS and len(curable):
        row = int(curable[distance[curable].argmin()])
        if change := _outrank(cluster, workload, profile, row):
            suggestions.append(Suggestion(cluster.nodes.all[row].name, (change,)))
    return sorted(suggestions, key=lambda it: it.is_last_resort)[:MAX_SUGGESTIONS]


@derived("name")
def _tie_breaks(nodes: NodeTable) -> Floats:
    """By name, since schedulers that learnt of the nodes in different orders must suggest the same."""
    return np.argsort(np.argsort([node.name for node in nodes.all])).astype(np.float64) * 1e-13


def _distance(rejections: list[Rejection], size: int) -> Floats:
    """How many things each node would need changed, and then how much."""
    distance = np.zeros(size)
    for rejection in rejections:
        sacrifice = rejection.sacrifice() if rejection.sacrifice else _RULE_SACRIFICE
        distance += rejection.nodes * (MAX_CHANGES + sacrifice)
    return distance


def _nearest_of_each_kind(rejections: list[Rejection], distance: Floats) -> list[int]:
    """One node for each set of rejections, so that the suggestions differ in kind."""
    left = distance.copy()
    for rejection in rejections:
        if not rejection.remedy:
            left[rejection.nodes] = np.inf
    rows: list[int] = []
    while len(rows) < _MAX_NODES_TRIED and np.isfinite(left).any():
        rows.append(row := int(left.argmin()))
        left[np.logical_and.reduce([each.nodes == each.nodes[row] for each in rejections])] = np.inf
    return rows


def _remedies(cluster: Cluster, workload: Workload, profile: Profile, row: int) -> list[Remedy]:
    """Remedy the node's first rejection and filter again, until it passes; empty if it does not."""
    remedies: list[Remedy] = []
    with cluster.trial():
        while against := Verdict(Scene(cluster, workload, np.array([row])), profile.lasting_filters).at(0):
            rejection = against[0][1]
            remedy = rejection.remedy(0) if rejection.remedy and len(remedies) < MAX_CHANGES else None
            if remedy is None:
                return []
            remedies.append(remedy)
            workload = remedy.workload or workload
            if remedy.node:
                cluster.set_node(remedy.node)
    return remedies


def _outrank(cluster: Cluster, workload: Workload, profile: Profile, row: int) -> str | None:
    """The least standing with which the workload could preempt its way onto the node."""
    # A replica shares its priority with its siblings, so it can never outrank them.
    residents = [
        other
        for other in cluster.workloads_on(cluster.nodes.all[row].name)
        if not (workload.labels and (other.namespace, other.labels) == (workload.namespace, workload.labels))
    ]
    higher = sorted({other.priority + 1 for other in residents if other.priority >= workload.priority})
    for priority in ([] if workload.may_preempt else [workload.priority]) + higher[:_MAX_PRIORITIES_TRIED]:
        lower = [other for other in residents if other.standing < priority]
        if cluster.ledger.shares:  # No priority takes another project below its guarantee.
            bolder = replace(workload, priority=priority, preemption_policy="PreemptLowerPriority")
            allowed = {it.key for it in Claim(cluster, bolder).candidates(cluster.nodes.all[row].name)}
            lower = [other for other in lower if other.key in allowed]
        gone = Group(cluster, 1, lower, [0] * len(lower))
        scene = Scene(cluster, replace(workload, priority=priority), np.array([row]), gone.share)
        if Verdict(scene, profile.lasting_filters).feasible[0]:
            if priority == workload.priority:
                return "use preemptionPolicy PreemptLowerPriority"
            return f"preempt with a priority of at least {priority}"
    return None
