"""Fewer untolerated PreferNoSchedule taints are better."""

from apps.scheduling.engine.arrays import Floats
from apps.scheduling.engine.filters.taints import taint_sets, untolerated
from apps.scheduling.engine.scene import Scene
from apps.scheduling.engine.scores.scale import MAX_SCORE, Points, relative_to_best
from apps.scheduling.engine.view.nodes import NodeTable, derived
from cubespec.placement import Toleration
from cubespec.profiles import ProfileSpec


def taint_toleration(scene: Scene, spec: ProfileSpec) -> Points:
    counts = _unwelcome(scene.nodes, scene.workload.tolerations)
    return MAX_SCORE if counts is None else MAX_SCORE - relative_to_best(scene.of(counts))


@derived("taints")
def _unwelcome(nodes: NodeTable, tolerations: tuple[Toleration, ...]) -> Floats | None:
    counts = taint_sets(nodes).map(
        lambda taints: len(untolerated(taints, tolerations, ("PreferNoSchedule",)))
    )
    return counts if counts.any() else None
