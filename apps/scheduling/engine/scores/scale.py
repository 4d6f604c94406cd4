"""What a score returns: whole points from 0 to 100.

They are held as floats, which NumPy divides several times faster, and floored where Kubernetes
divides integers.
"""

from collections.abc import Callable
from functools import wraps

import numpy as np

from apps.scheduling.engine.arrays import Floats, Ints
from apps.scheduling.engine.scene import Scene
from cubespec.profiles import ProfileSpec

MAX_SCORE = 100.0

# One number stands for every node; None means that the score has nothing to say.
Points = Floats | float | None
Score = Callable[[Scene, ProfileSpec], Points]


def absolute(score: Score) -> Score:
    """For a score that does not compare nodes with each other.

    When most are feasible, it is cheaper to score all and pick from the result than from every input.
    """

    @wraps(score)
    def over_all(scene: Scene, spec: ProfileSpec) -> Points:
        if scene.rows is None or scene.size * 2 < len(scene.nodes):
            return score(scene, spec)
        points = score(Scene(scene.cluster, scene.workload), spec)
        return scene.of(points) if isinstance(points, np.ndarray) else points

    return over_all


def relative_to_best(raw: Floats | Ints) -> Floats | float:
    """Scale so that the highest gets 100."""
    highest = float(raw.max())
    return np.floor(raw * MAX_SCORE / highest) if highest > 0 else 0.0
