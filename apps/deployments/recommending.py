"""How many replicas a measured load calls for, by the rules of Kubernetes' autoscaler."""

import math
from collections.abc import Sequence

TOLERANCE = 0.1

Recommendation = tuple[float, int]  # When, and how many.


def recommend(current: int, loads: Sequence[float], *, unmeasured: int = 0, unready: int = 0) -> int:
    """Each load is a replica's use over its target. Those without one are taken to speak against a change."""
    rising = sum(loads) > len(loads)
    assumed = [*loads, *([0.0] * (unmeasured + unready) if rising else [1.0] * unmeasured)]
    ratio, count = sum(assumed) / len(assumed), math.ceil(round(sum(assumed), 6))
    if round(abs(ratio - 1), 6) <= TOLERANCE or rising != (ratio > 1) or rising != (count > current):
        return current
    return count


def stabilize(
    current: int, history: Sequence[Recommendation], now: float, up_window: float, down_window: float
) -> int:
    """Go only as far as every recommendation of a window agrees. The history ends with the one of `now`."""
    at_least = min(count for when, count in history if when >= now - up_window)
    at_most = max(count for when, count in history if when >= now - down_window)
    return min(max(current, at_least), at_most, max(2 * current, current + 4))
