"""Scores that share out workloads whatever their size."""

from apps.scheduling.engine.arrays import Ints
from apps.scheduling.engine.scene import Scene
from apps.scheduling.engine.scores.scale import Points, relative_to_best
from apps.scheduling.engine.view.tallies import HEADCOUNT
from cubespec.profiles import ProfileSpec


def fewest_sandboxes(scene: Scene, spec: ProfileSpec) -> Points:
    return _lowest_wins(scene.placed(HEADCOUNT))


def round_robin(scene: Scene, spec: ProfileSpec) -> Points:
    """The node that has waited longest for a workload. Unlike a cursor, other profiles cannot stall it."""
    return _lowest_wins(scene.of(scene.cluster.last_turn))


def _lowest_wins(values: Ints) -> Points:
    return relative_to_best(values.max() - values)
