"""Scores the feasible nodes."""

from itertools import repeat
from random import Random

import numpy as np

from apps.scheduling.engine.arrays import Floats, Ints
from apps.scheduling.engine.plugins import PluginError
from apps.scheduling.engine.profiles import Profile
from apps.scheduling.engine.scene import Scene
from apps.scheduling.engine.view.nodes import names


class Ranking:
    """It stays valid when the cluster changes. A lone node is not scored, as in Kubernetes."""

    def __init__(self, scene: Scene, profile: Profile) -> None:
        self.warnings: list[str] = []
        self._names = names(scene.nodes)
        self._rows = scene.rows
        self._points: dict[str, tuple[Floats | float, int]] = {}
        self._totals = np.zeros(scene.size)
        for name, (score, weight) in profile.scores.items() if scene.size > 1 else ():
            try:
                points = score(scene, profile.spec)
            except PluginError as error:
                self.warnings.append(str(error))
                continue
            if points is not None:
                self._points[name] = points, weight
                # What every node gets alike cannot change their order.
                if isinstance(points, np.ndarray):
                    self._totals += points if weight == 1 else points * weight
        self._best: Ints = np.flatnonzero(self._totals == self._totals.max())

    def __len__(self) -> int:
        return len(self._totals)

    def choose(self, rng: Random) -> int:
        return int(self._best[rng.randrange(len(self._best))])

    def name(self, position: int) -> str:
        return self._names[position if self._rows is None else self._rows[position]]

    def best(self) -> list[str]:
        return sorted(map(self.name, self._best.tolist()))

    def scores(self, positions: list[int]) -> list[dict[str, int]]:
        """For each, every plugin's points times its weight."""
        found: list[dict[str, int]] = [{} for _ in positions]
        for name, (points, weight) in self._points.items():
            values = points.take(positions).tolist() if isinstance(points, np.ndarray) else repeat(points)
            for scores, value in zip(found, values, strict=False):
                scores[name] = int(value) * weight
        return found

    def leaders(self, chosen: int, limit: int) -> list[int]:
        """The chosen position, then the next best."""
        totals, found = self._totals.copy(), [chosen]
        while len(found) < min(limit, len(totals)):
            totals[found[-1]] = -1
            found.append(int(totals.argmax()))
        return found
