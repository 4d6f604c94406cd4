"""A cap on concurrent starts keeps a burst from piling onto the best node. A saturated node takes none."""

from collections.abc import Iterator

import numpy as np

from apps.scheduling.engine.arrays import Ints, Mask
from apps.scheduling.engine.rejection import Rejection
from apps.scheduling.engine.scene import Scene
from apps.scheduling.engine.view.nodes import NodeTable, derived, limits
from apps.scheduling.engine.view.tallies import HEADCOUNT, Starting

SATURATED = "node(s) had a saturated CPU"
_STARTING = Starting(HEADCOUNT)


def start_limit(scene: Scene) -> Iterator[Rejection]:
    saturated = scene.of(_saturated(scene.nodes))
    yield Rejection(SATURATED, saturated)
    caps, starting = scene.of(_caps(scene.nodes)), scene.placed(_STARTING)
    yield Rejection(
        "node(s) were busy starting other sandboxes",
        (starting >= caps) & ~saturated,
        detail=lambda at: f"{starting[at]} starting, at most {caps[at]} at once",
    )


@derived("max_starting")
def _caps(nodes: NodeTable) -> Ints:
    return limits(node.max_starting for node in nodes.all)


@derived("saturated")
def _saturated(nodes: NodeTable) -> Mask:
    return np.array([node.saturated for node in nodes.all], dtype=np.bool_)
