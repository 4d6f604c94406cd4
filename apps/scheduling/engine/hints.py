"""Which changes of the cluster could help a workload that was refused, as kube-scheduler's queueing hints."""

from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from apps.scheduling.engine.filters import FILTERS, START_LIMIT
from apps.scheduling.engine.model import Node, Workload
from apps.scheduling.engine.profiles import Profile
from apps.scheduling.engine.verdict import Verdict
from apps.scheduling.engine.view.cluster import Cluster

# What these say of a node also depends on the workloads of other nodes.
ACROSS_NODES = ("PodTopologySpread", "PodAffinity", "PodAntiAffinity", "ExistingAntiAffinity")
HELPED_BY_ARRIVALS = ("PodTopologySpread", "PodAffinity")
MOST_NAMED_NODES = 16


class Kind(Enum):
    NODE = auto()  # A node came, went, or changed in what filters read. This may help anyone.
    LEFT = auto()  # A workload or a nomination left, or changed.
    ARRIVED = auto()
    MAY_START = auto()  # A start ended, or a node's CPU eased.
    OTHER = auto()  # Only a plugin could care.


class Change(NamedTuple):
    kind: Kind
    node: str | None = None  # None is any node.


ANY_CHANGE = frozenset(map(Change, Kind))
ANY_PLACEMENT = ANY_CHANGE - {Change(Kind.OTHER)}


def _has_plugins(profile: Profile) -> bool:
    return len(profile.lasting_filters) != len(FILTERS)


def cures(verdict: Verdict, profile: Profile) -> frozenset[Change]:
    """The changes after which it is worth another try, apart from those of kind NODE."""
    if _has_plugins(profile):
        return ANY_CHANGE
    hopeful = np.ones(verdict.scene.size, dtype=np.bool_)
    for name, rejections in verdict.rejections.items():
        for rejection in rejections if name not in (*ACROSS_NODES, START_LIMIT) else ():
            hopeful &= ~rejection.nodes | rejection.curable
    in_the_way = {
        name for name, found in verdict.rejections.items() if any((it.nodes & hopeful).any() for it in found)
    }
    # What happens on any node may give it a claim, or a place to move somebody to.
    if in_the_way - {START_LIMIT} and (verdict.scene.cluster.ledger.shares or profile.spec.max_moved_bytes):
        return ANY_PLACEMENT
    kinds = [Kind.LEFT] if in_the_way else []
    kinds += [Kind.MAY_START] if START_LIMIT in in_the_way else []
    kinds += [Kind.ARRIVED] if in_the_way.intersection(HELPED_BY_ARRIVALS) else []
    positions = np.flatnonzero(hopeful)
    if len(positions) > MOST_NAMED_NODES or in_the_way.intersection(ACROSS_NODES):
        return frozenset(map(Change, kinds))
    return frozenset(Change(kind, verdict.scene.node(at).name) for kind in kinds for at in positions.tolist())


def of_node(before: Node | None, after: Node) -> Change:
    def filtered(node: Node) -> Node:
        return replace(node, templates={}, spares={}, usage={}, saturated=False)

    if before is None or filtered(before) != filtered(after):
        return Change(Kind.NODE)
    return Change(Kind.MAY_START if before.saturated != after.saturated else Kind.OTHER, after.name)


def of_workload(before: Workload | None, after: Workload) -> set[Change]:
    if before is None:
        return {Change(Kind.ARRIVED, after.node)}
    lasting = ("node", "labels", "requests", "vm_memory", "standing", "terminating", "host_ports", "terms")
    if all(getattr(before, name) == getattr(after, name) for name in lasting):
        return {Change(Kind.MAY_START if before.starting != after.starting else Kind.OTHER, after.node)}
    return {Change(Kind.LEFT, before.node or before.nominated_node), Change(Kind.ARRIVED, after.node)}


def likeness(cluster: Cluster, workload: Workload, profile: Profile) -> str:
    """The same for workloads that the filters cannot tell apart. Labels count only if a rule reads them."""
    if workload.nominated_node:
        return workload.key
    reads_labels = (
        workload.terms
        or workload.spread
        or _has_plugins(profile)
        or cluster.census.terms_selecting(workload)
        or any(it.terms for it in cluster.nominees.values())
    )
    labels = workload.labels if reads_labels else {}
    # Their times do not count, since a later one never fits where an earlier one does not.
    return repr(
        replace(workload, key="", name="", labels=labels, start_time=None, arrived=0, switch_seconds=None)
    )
