"""Scores on how full a node would be, by requests or by measured usage."""

from collections.abc import Callable

import numpy as np

from apps.scheduling.engine.arrays import Floats, Ints, Mask
from apps.scheduling.engine.scene import Scene
from apps.scheduling.engine.scores.scale import MAX_SCORE, Points, absolute
from apps.scheduling.engine.view.nodes import NodeTable, allocatable, derived, limits
from apps.scheduling.engine.view.tallies import Requested, Scored, Starting
from cubespec.profiles import ProfileSpec
from cubespec.resources import CPU, MEMORY, STANDARD


@absolute
def node_resources_fit(scene: Scene, spec: ProfileSpec) -> Points:
    def used(resource: str) -> Ints:
        return scene.placed(Scored(resource))

    return _mean_share(scene, spec, used, prefer_full=spec.strategy == "MostAllocated")


@absolute
def measured_load(scene: Scene, spec: ProfileSpec) -> Points:
    def used(resource: str) -> Ints:
        usage = scene.of(_usage(scene.nodes, resource))
        # What is still starting is in no measurement yet; without it a burst would all go one way.
        measured = usage + scene.placed(Starting(Scored(resource)))
        return np.where(usage < 0, scene.placed(Scored(resource)), measured)

    return _mean_share(scene, spec, used, prefer_full=False)


@absolute
def balanced_allocation(scene: Scene, spec: ProfileSpec) -> Points:
    if not (scene.workload.request(CPU) or scene.workload.request(MEMORY)):
        return None
    gap = _fraction(scene, CPU)
    gap -= _fraction(scene, MEMORY)
    np.abs(gap, out=gap)
    for resource in (CPU, MEMORY):
        if (offered := _offered(scene.nodes, resource)) is not None:
            gap *= scene.of(offered)
    return np.floor((1 - gap * 0.5) * MAX_SCORE)


def resource_ratio(scene: Scene, spec: ProfileSpec) -> Points:
    """The sum over resources of available over requested, times weight."""
    ratio = np.zeros(scene.size)
    for resource, weight in spec.resources.items():
        if wanted := Scored(resource).weigh(scene.workload, {}):
            free = scene.of(allocatable(scene.nodes, resource)) - scene.placed(Requested(resource))
            ratio += np.maximum(free, 0) / wanted * weight
    highest = ratio.max()
    return np.floor(ratio / highest * MAX_SCORE) if highest else 0.0


def _mean_share(scene: Scene, spec: ProfileSpec, used: Callable[[str], Ints], *, prefer_full: bool) -> Points:
    """The weighted mean of each resource's free (or taken) percentage, over those that a node has."""
    points = np.zeros(scene.size)
    weights: Floats | float = 0.0
    for resource, weight in spec.resources.items():
        wanted = Scored(resource).weigh(scene.workload, {})
        if not wanted and resource not in STANDARD:
            continue
        total = scene.of(_divisor(scene.nodes, resource))
        share = np.minimum(used(resource) + float(wanted), total)
        if not prefer_full:
            np.subtract(total, share, out=share)
        share *= MAX_SCORE
        share /= total
        np.floor(share, out=share)
        offered = _offered(scene.nodes, resource)
        counted = float(weight) if offered is None else scene.of(offered) * float(weight)
        points += share if offered is None and weight == 1 else share * counted
        weights = weights + counted
    points /= np.maximum(weights, 1)
    return np.floor(points, out=points)


def _fraction(scene: Scene, resource: str) -> Floats:
    fraction = scene.placed(Requested(resource)).astype(np.float64)
    fraction += scene.workload.request(resource)
    fraction /= scene.of(_divisor(scene.nodes, resource))
    np.minimum(fraction, 1.0, out=fraction)
    return fraction


@derived("allocatable")
def _divisor(nodes: NodeTable, resource: str) -> Floats:
    return np.array(np.maximum(allocatable(nodes, resource), 1), dtype=np.float64)


@derived("allocatable")
def _offered(nodes: NodeTable, resource: str) -> Mask | None:
    """The nodes that have any of a resource; None when all do."""
    offered = allocatable(nodes, resource) > 0
    return None if offered.all() else offered


@derived("usage")
def _usage(nodes: NodeTable, resource: str) -> Ints:
    """-1 where it has not been measured."""
    return limits(node.usage.get(resource, -1) for node in nodes.all)
