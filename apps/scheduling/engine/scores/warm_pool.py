"""Prefer a node that has a spare clone ready, beyond those that its starting sandboxes will take."""

from dataclasses import dataclass

import numpy as np

from apps.scheduling.engine.arrays import Ints
from apps.scheduling.engine.model import Workload
from apps.scheduling.engine.scene import Scene
from apps.scheduling.engine.scores.scale import MAX_SCORE, Points
from apps.scheduling.engine.terms import Namespaces
from apps.scheduling.engine.view.nodes import NodeTable, derived, limits
from apps.scheduling.engine.view.tallies import Tally
from cubespec.profiles import ProfileSpec


@dataclass(frozen=True, slots=True)
class Claims(Tally):
    kind: tuple[str, int]

    def weigh(self, workload: Workload, namespaces: Namespaces) -> int:
        return workload.starting and _kind(workload) == self.kind


def _kind(workload: Workload) -> tuple[str, int] | None:
    """One with saved state has no use for a spare."""
    return None if workload.paused_on else (workload.template, workload.vm_memory)


def warm_pool(scene: Scene, spec: ProfileSpec) -> Points:
    kind = _kind(scene.workload)
    # For replicas, being spread matters more than a moment at their start.
    if kind is None or scene.workload.siblings or (ready := _ready(scene.nodes, kind)) is None:
        return None
    return np.where(scene.of(ready) > scene.placed(Claims(kind)), MAX_SCORE, 0.0)


@derived("spares")
def _ready(nodes: NodeTable, kind: tuple[str, int]) -> Ints | None:
    counts = limits(node.spares.get(kind, 0) for node in nodes.all)
    return counts if counts.any() else None
