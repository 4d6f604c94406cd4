"""Disruption budgets: how many of a group of workloads may be taken down at once."""

import re
from dataclasses import dataclass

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
        needed = max(expected - _scaled(max_unavailable, expected), 0)
    elif min_available is not None:
        needed = _scaled(min_available, expected)
    else:
        return 0
    return max(healthy - needed, 0) if expected > 0 else 0


def _scaled(amount: int | str, total: int) -> int:
    if type(amount) is int and amount >= 0:
        return amount
    if isinstance(amount, str) and re.fullmatch(r"(100|[0-9]{1,2})%", amount):
        return -(-int(amount[:-1]) * total // 100)
    raise ValueError(f"{amount!r} is neither a count nor a percentage from 0% to 100%")
