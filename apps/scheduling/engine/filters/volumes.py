"""A workload goes where its volumes can be reached."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from apps.scheduling.engine.arrays import Mask
from apps.scheduling.engine.filters.node_affinity import selected_by
from apps.scheduling.engine.rejection import Rejection, Remedy
from apps.scheduling.engine.scene import Scene
from apps.scheduling.engine.view.nodes import named
from cubespec.labels import ZONE


def volume_binding(scene: Scene) -> Iterator[Rejection]:
    if missing := [it.name for it in scene.workload.volumes if not it.exists]:
        return iter([_missing(scene, ", ".join(missing))])
    barred = {}
    for volume in scene.workload.volumes:
        if volume.node:
            barred[f"volume {volume.name} is on {volume.node}"] = ~named(scene.nodes, [volume.node])
        if volume.affinity:
            barred[f"volume {volume.name} selects other nodes"] = ~selected_by(scene.nodes, volume.affinity)
    return _reject(scene, "node(s) didn't match PersistentVolume's node affinity", barred)


def volume_zone(scene: Scene) -> Iterator[Rejection]:
    barred = {}
    for volume in scene.workload.volumes:
        if volume.zone:
            # As in Kubernetes, a node in no zone is taken to reach them all.
            zones = scene.label(ZONE)
            barred[f"volume {volume.name} is in {volume.zone}"] = zones.present & ~zones.among([volume.zone])
    return _reject(scene, "node(s) had no available volume zone", barred)


def _missing(scene: Scene, names: str) -> Rejection:
    made = replace(scene.workload, volumes=tuple(it for it in scene.workload.volumes if it.exists))
    return Rejection(
        f"node(s) could not mount {names}, which does not exist yet",
        np.ones(scene.size, dtype=np.bool_),
        remedy=lambda _: Remedy(f"create the volume {names}", made),
    )


def _reject(scene: Scene, reason: str, barred: dict[str, Mask]) -> Iterator[Rejection]:
    if barred:
        yield Rejection(
            reason,
            scene.of(np.logical_or.reduce(list(barred.values()))),
            detail=lambda at: ", ".join(why for why, nodes in barred.items() if nodes[scene.row(at)]),
        )
