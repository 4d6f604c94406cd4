"""Nodes that a workload asks for, or keeps away from, by name."""

from collections.abc import Iterator
from dataclasses import replace

from apps.scheduling.engine.rejection import Rejection, Remedy
from apps.scheduling.engine.scene import Scene
from apps.scheduling.engine.view.nodes import named


def node_name(scene: Scene) -> Iterator[Rejection]:
    workload = scene.workload
    if workload.required_node:
        yield Rejection(
            "node(s) didn't match the requested node name",
            ~scene.of(named(scene.nodes, [workload.required_node])),
            detail=lambda at: f"needs node {workload.required_node}",
            remedy=lambda at: Remedy("drop nodeName", replace(workload, required_node=None)),
        )


def recent_failure(scene: Scene) -> Iterator[Rejection]:
    if avoided := scene.workload.avoid_nodes:
        yield Rejection(
            "node(s) recently failed to start this sandbox", scene.of(named(scene.nodes, avoided))
        )
