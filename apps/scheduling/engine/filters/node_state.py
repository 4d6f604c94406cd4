"""A node takes work only while it is ready and not cordoned."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from apps.scheduling.engine.arrays import Mask
from apps.scheduling.engine.rejection import Rejection, Remedy
from apps.scheduling.engine.scene import Scene
from apps.scheduling.engine.view.nodes import NodeTable, derived
from cubespec.placement import Taint

_CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")


def node_ready(scene: Scene) -> Iterator[Rejection]:
    yield Rejection(
        "node(s) were not ready",
        scene.of(_not_ready(scene.nodes)),
        remedy=lambda at: Remedy(
            f"bring {scene.node(at).name} back", node=replace(scene.node(at), ready=True)
        ),
    )


def node_unschedulable(scene: Scene) -> Iterator[Rejection]:
    def uncordon(at: int) -> Remedy:
        node = scene.node(at)
        taints = tuple(taint for taint in node.taints if taint.key != _CORDON.key)
        return Remedy(f"uncordon {node.name}", node=replace(node, cordoned=False, taints=taints))

    if not any(toleration.tolerates(_CORDON) for toleration in scene.workload.tolerations):
        yield Rejection("node(s) were unschedulable", scene.of(_cordoned(scene.nodes)), remedy=uncordon)


@derived("ready")
def _not_ready(nodes: NodeTable) -> Mask:
    return np.array([not node.ready for node in nodes.all], dtype=np.bool_)


@derived("cordoned")
def _cordoned(nodes: NodeTable) -> Mask:
    return np.array([node.cordoned for node in nodes.all], dtype=np.bool_)
