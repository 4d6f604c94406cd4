"""Preferred node affinity."""

import numpy as np

from apps.scheduling.engine.arrays import Floats
from apps.scheduling.engine.filters.node_affinity import selected_by_term
from apps.scheduling.engine.scene import Scene
from apps.scheduling.engine.scores.scale import Points, relative_to_best
from apps.scheduling.engine.view.nodes import NodeTable, derived
from cubespec.placement import PreferredSchedulingTerm
from cubespec.profiles import ProfileSpec


def node_affinity(scene: Scene, spec: ProfileSpec) -> Points:
    affinity = scene.workload.affinity
    if not (affinity and affinity.node_affinity and affinity.node_affinity.preferred):
        return None
    return relative_to_best(scene.of(_weights(scene.nodes, affinity.node_affinity.preferred)))


@derived("labels")
def _weights(nodes: NodeTable, terms: tuple[PreferredSchedulingTerm, ...]) -> Floats:
    weights = np.zeros(len(nodes))
    for term in terms:
        weights += selected_by_term(nodes, term.preference) * term.weight
    return weights
