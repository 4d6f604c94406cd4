"""Names for the arrays that hold one entry per node."""

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

# Amounts up to here are exact as floats, and hundreds of them add up within 64 bits.
UNLIMITED = 2**53
