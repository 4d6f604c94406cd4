"""Runs filters over a scene and sums up what they said."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property, reduce

import numpy as np

from apps.scheduling.engine.arrays import Mask
from apps.scheduling.engine.rejection import Filter, Rejection
from apps.scheduling.engine.scene import Scene


class Verdict:
    """Valid until the cluster changes."""

    def __init__(self, scene: Scene, filters: Mapping[str, Filter]) -> None:
        self.scene = scene
        self.rejections: dict[str, list[Rejection]] = {}
        rejected = np.zeros(scene.size, dtype=np.bool_)
        for name, run in filters.items():
            for rejection in run(scene):
                if np.count_nonzero(rejection.nodes):
                    self.rejections.setdefault(name, []).append(rejection)
                    rejected |= rejection.nodes
        self.feasible: Mask = ~rejected

    @cached_property
    def stopped_at(self) -> dict[str, Mask]:
        """For each filter, the nodes that it was the first to reject: Kubernetes reports only that one."""
        stopped = {}
        left = np.ones(self.scene.size, dtype=np.bool_)
        for name, rejections in self.rejections.items():
            stopped[name] = left & reduce(np.logical_or, (rejection.nodes for rejection in rejections))
            left &= ~stopped[name]
        return stopped

    def reasons_of(self, name: str, among: Mask | None = None) -> dict[str, int]:
        """For each reason of one filter, the number of nodes that are reported for it."""
        reported = self.stopped_at[name] if among is None else self.stopped_at[name] & among
        counts: dict[str, int] = {}
        for rejection in self.rejections[name]:
            if count := int(np.count_nonzero(rejection.nodes & reported)):
                counts[rejection.reason] = counts.get(rejection.reason, 0) + count
        return counts

    def reasons(self, among: Mask | None = None) -> Counter[str]:
        counts: Counter[str] = Counter()
        for name in self.rejections:
            counts.update(self.reasons_of(name, among))
        return counts

    def incurable(self) -> Mask:
        """The nodes where no eviction helps, by the first filter that rejected them."""
        mask = np.zeros(self.scene.size, dtype=np.bool_)
        for name, rejections in self.rejections.items():
            for rejection in rejections:
                mask |= rejection.nodes & self.stopped_at[name] & np.logical_not(rejection.curable)
        return mask

    def at(self, position: int) -> list[tuple[str, Rejection]]:
        """Everything that speaks against one node, in the order of the filters."""
        return [
            (name, each) for name, found in self.rejections.items() for each in found if each.nodes[position]
        ]


def summarize(total: int, reasons: Mapping[str, int]) -> str:
    """Kubernetes' sentence, which sorts the reasons as text, count included."""
    listed = ", ".join(sorted(f"{count} {reason}" for reason, count in reasons.items() if count))
    return f"0/{total} nodes are available: {listed}."
