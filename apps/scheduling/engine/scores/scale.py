"""What a score returns: whole points from 0 to 100.

They are held as floats, which NumPy divides several times faster, and floored where Kubernetes
divides integers.
"""

from collections.abc import Callable

import numpy as np

from apps.scheduling.engine.arrays import Floats, Ints
from apps.scheduling.engine.scene import Scene
from cubespec.profiles import ProfileSpec

MAX_SCORE = 100.0

# One number stands for every node; None means that the score has nothing to say.
Points = Floats | float | None
Score = Callable[[Scene, ProfileSpec], Points]


def relative_to_best(raw: Floats | Ints) -> Floats | float:
    """Scale so that the highest gets 100."""
    highest = float(raw.max())
    return np.floor(raw * MAX_SCORE / highest) if highest > 0 else 0.0
