"""Prefer a node that has the template cached, the more so the larger it is."""

import numpy as np

from apps.scheduling.engine.arrays import Floats
from apps.scheduling.engine.scene import Scene
from apps.scheduling.engine.scores.scale import MAX_SCORE, Points
from apps.scheduling.engine.view.nodes import NodeTable, derived, limits
from cubespec.profiles import ProfileSpec

_NEGLIGIBLE = 23 * 2**20
_LARGEST_COUNTED = 1000 * 2**20


def image_locality(scene: Scene, spec: ProfileSpec) -> Points:
    points = _points(scene.nodes, (scene.workload.template, *scene.workload.other_templates))
    return 0.0 if points is None else scene.of(points)


@derived("templates")
def _points(nodes: NodeTable, templates: tuple[str, ...]) -> Floats | None:
    saved = np.zeros(len(nodes))
    for template in templates:
        sizes = limits(node.templates.get(template, -1) for node in nodes.all)
        has_it = sizes >= 0
        # Each node boots its own snapshot, so their sizes differ by chance, and one stands for all.
        size = sizes.max(initial=0)
        # A template that few nodes have counts for less, or those few would get all its work.
        saved += has_it * np.floor(size * (np.count_nonzero(has_it) / len(nodes)))
    largest = _LARGEST_COUNTED * len(templates)
    points: Floats = np.floor(
        MAX_SCORE * (np.clip(saved, _NEGLIGIBLE, largest) - _NEGLIGIBLE) / (largest - _NEGLIGIBLE)
    )
    return points if points.any() else None
