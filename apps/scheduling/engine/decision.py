"""What the engine answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from apps.scheduling.engine.hints import Change
from apps.scheduling.engine.model import Workload
from apps.scheduling.engine.ranking import Ranking
from cubespec.reasons import Reason


class Outcome(StrEnum):
    PLACED = "placed"
    # Evict the victims, and hold the nominated node until they have gone.
    PREEMPT = "preempt"
    # The nominated node is still being vacated.
    AWAITING_VICTIMS = "awaiting-victims"
    # A node has room, but is at its cap of concurrent starts, or its CPU is saturated.
    THROTTLED = "throttled"
    UNSCHEDULABLE = "unschedulable"


@dataclass(slots=True)
class Decision:
    outcome: Outcome
    node: str | None = None
    # Kubernetes' summary; None when placed.
    message: str | None = None
    # What the workload's nomination must be from now on; None ends one that it had.
    nominated: str | None = None
    victims: tuple[Workload, ...] = ()
    budget_violations: int = 0
    # Keys of less important nominees of the same node, whose nominations must end.
    displaced: tuple[str, ...] = ()
    # Score plugins that failed and were left out.
    warnings: tuple[str, ...] = ()
    explanation: dict[str, Any] | None = None
    # Of one that waits and is explained: the changes that could help it.
    cures: frozenset[Change] = field(default=frozenset(), repr=False, compare=False)
    ranking: Ranking | None = field(default=None, repr=False, compare=False)
    # By a victim's key: why it must go, if not for its priority, and the node that it is moved to.
    grounds: Mapping[str, Reason] = field(default_factory=dict)
    destinations: Mapping[str, str] = field(default_factory=dict)
    # What its project's share has to do with its wait. The message begins with this.
    share_note: str = ""

    @property
    def feasible(self) -> list[str]:
        return sorted(map(self.ranking.name, range(len(self.ranking)))) if self.ranking else []

    @property
    def best(self) -> list[str]:
        return self.ranking.best() if self.ranking else []

    @property
    def scores(self) -> dict[str, dict[str, int]]:
        """Every plugin's weighted score for every feasible node, if there are several. Not for hot paths."""
        ranking = self.ranking
        if not ranking or len(ranking) < 2:
            return {}
        positions = list(range(len(ranking)))
        return dict(zip(map(ranking.name, positions), ranking.scores(positions), strict=True))


@dataclass(frozen=True, slots=True)
class Objection:
    """One thing that speaks against one node."""

    filter: str
    reason: str
    detail: str = ""
    curable: bool = False
    # Whether it is only the cap on concurrent starts.
    transient: bool = False

    def __str__(self) -> str:
        return f"{self.reason} ({self.detail})" if self.detail else self.reason
