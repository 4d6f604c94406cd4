"""A paused sandbox resumes soonest on the node that it left, which has its template's snapshot."""

import numpy as np

from apps.scheduling.engine.scene import Scene
from apps.scheduling.engine.scores.scale import MAX_SCORE, Points
from cubespec.profiles import ProfileSpec


def state_locality(scene: Scene, spec: ProfileSpec) -> Points:
    if (row := scene.nodes.row_of.get(scene.workload.paused_on)) is None:
        return None
    points = np.zeros(len(scene.nodes))
    points[row] = MAX_SCORE
    return scene.of(points)
