"""Topology spread constraints that say ScheduleAnyway, and the default spreading of replicas."""

import math
from functools import lru_cache

import numpy as np

from apps.scheduling.engine.arrays import Floats, Mask
from apps.scheduling.engine.filters.spread import counted_nodes, peers, with_every_key
from apps.scheduling.engine.scene import Scene
from apps.scheduling.engine.scores.scale import MAX_SCORE, Points
from cubespec.labels import HOSTNAME, ZONE
from cubespec.placement import LabelSelector, TopologySpreadConstraint
from cubespec.profiles import ProfileSpec

_DEFAULT_SKEWS = {HOSTNAME: 3, ZONE: 5}


def topology_spread(scene: Scene, spec: ProfileSpec) -> Points:
    workload = scene.workload
    if workload.spread:
        constraints = [each for each in workload.spread if each.when_unsatisfiable == "ScheduleAnyway"]
    else:
        constraints = _default_constraints(workload.siblings) if workload.siblings else []
    if not constraints:
        return None
    # The defaults also serve nodes that are in no zone.
    labelled = with_every_key(scene, constraints) if workload.spread else np.ones(len(scene.nodes), np.bool_)
    scored = scene.of(labelled)
    if not scored.any():
        return 0.0
    crowding = np.full(scene.size, 0.0)
    for constraint in constraints:
        crowding += _crowding(scene, constraint, labelled)
    crowding = np.floor(crowding + 0.5)
    compared = crowding if scored.all() else crowding[scored]
    lowest, highest = compared.min(), compared.max()
    points = np.floor(MAX_SCORE * (highest + lowest - crowding) / highest) if highest else MAX_SCORE
    return scored * points


def _crowding(scene: Scene, constraint: TopologySpreadConstraint, labelled: Mask) -> Floats:
    domains = scene.label(constraint.topology_key)
    counts = scene.cluster.census.sums(peers(scene.workload, constraint))
    if constraint.topology_key == HOSTNAME:
        size = np.count_nonzero(scene.of(labelled))
    else:
        counts = domains.shared_totals(counts * counted_nodes(scene, constraint, labelled))
        size = np.count_nonzero(np.bincount(scene.of(domains.codes)[scene.of(labelled)]))
    # The logarithm keeps a topology of many small domains from being drowned by one of few large ones.
    crowding = scene.of(counts) * math.log(size + 2) + (constraint.max_skew - 1)
    return crowding * scene.of(domains.present)


@lru_cache(maxsize=1024)
def _default_constraints(siblings: LabelSelector) -> list[TopologySpreadConstraint]:
    return [
        TopologySpreadConstraint(
            max_skew=skew, topology_key=key, when_unsatisfiable="ScheduleAnyway", label_selector=siblings
        )
        for key, skew in _DEFAULT_SKEWS.items()
        if siblings.requirements()
    ]
