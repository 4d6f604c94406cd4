"""Disruption budgets: how many of a group of workloads may be taken down at once."""

from dataclasses import dataclass

from cubespec.budgets import scaled
from cubespec.placement import LabelSelector


@dataclass(frozen=True, slots=True)
class Budget:
    name: str
    namespace: str
    # None selects nothing.
    selector: LabelSelector | None
    allowed: int

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.name


def disruptions_allowed(
    *,
    healthy: int,
    expected: int,
    min_available: int | str | None = None,
    max_unavailable: int | str | None = None,
) -> int:
    """As Kubernetes' disruption controller counts. A percentage is of `expected`, rounded up."""
    if min_available is not None and max_unavailable is not None:
        raise ValueError("give minAvailable or maxUnavailable, not both")
    if max_unavailable is not None:
        needed = max(expected - scaled(max_unavailable, expected), 0)
    elif min_available is not None:
        needed = scaled(min_available, expected)
    else:
        return 0
    return max(healthy - needed, 0) if expected > 0 else 0
