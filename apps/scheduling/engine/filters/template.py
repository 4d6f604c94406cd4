"""The node must be able to run the workload's template, and to load its paused state."""

from collections.abc import Iterator

import numpy as np

from apps.scheduling.engine.arrays import Mask
from apps.scheduling.engine.rejection import Rejection
from apps.scheduling.engine.scene import Scene
from apps.scheduling.engine.view.nodes import NodeTable, derived


def template_support(scene: Scene) -> Iterator[Rejection]:
    workload = scene.workload
    if workload.architecture:
        yield Rejection(
            "node(s) had the wrong architecture for the template",
            scene.of(_other_architecture(scene.nodes, workload.architecture)),
            detail=lambda at: f"needs {workload.architecture}, is {scene.node(at).architecture or 'unknown'}",
        )
    if workload.accelerators:
        wanted = tuple(sorted(workload.accelerators))
        yield Rejection(
            "node(s) lacked the accelerator for the template",
            scene.of(_other_accelerator(scene.nodes, wanted)),
            detail=lambda at: f"needs {' or '.join(wanted)}, has {scene.node(at).accelerator or 'none'}",
        )
    if workload.platform:
        yield Rejection(
            "node(s) could not load the paused state",
            scene.of(_other_platform(scene.nodes, workload.platform)),
            detail=lambda at: f"saved on {workload.platform}; has {scene.node(at).platform}",
        )


@derived("platform")
def _other_platform(nodes: NodeTable, wanted: str) -> Mask:
    return np.array([node.platform != wanted for node in nodes.all], dtype=np.bool_)


@derived("architecture")
def _other_architecture(nodes: NodeTable, wanted: str) -> Mask:
    return np.array([node.architecture != wanted for node in nodes.all], dtype=np.bool_)


@derived("accelerator")
def _other_accelerator(nodes: NodeTable, wanted: tuple[str, ...]) -> Mask:
    return np.array([node.accelerator not in wanted for node in nodes.all], dtype=np.bool_)
