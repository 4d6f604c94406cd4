"""The node must be able to run the workload's template, and to load its paused state."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from apps.scheduling.engine.arrays import Mask
from apps.scheduling.engine.rejection import Rejection, Remedy
from apps.scheduling.engine.scene import Scene
from apps.scheduling.engine.view.nodes import NodeTable, derived, named
from cubespec.platforms import Description, Support, VmPlatform, obstacle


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
        yield _cannot_load(scene)
    if workload.is_uploading:
        yield Rejection(
            "node(s) lacked the paused state, which is still being uploaded",
            ~scene.of(named(scene.nodes, [workload.paused_on])),
            detail=lambda _: f"only {workload.paused_on} has it so far",
        )


def _cannot_load(scene: Scene) -> Rejection:
    workload, nodes = scene.workload, scene.nodes
    saved = workload.saved_platform or Description.parse(workload.platform)
    left = None if workload.saved_platform else scene.cluster.node(workload.paused_on)
    origin = left.support if left else None
    cannot = _unsupported(nodes, saved, origin)
    if not workload.saved_platform:
        cannot = cannot & (_states_its_support(nodes) | _other_platform(nodes, workload.platform))

    def detail(at: int) -> str:
        if (node := scene.node(at)).support and saved:
            return obstacle(saved, node.support, origin)
        return f"saved on {workload.platform}; has {node.platform}"

    text = f"add a node that has {workload.platform}, or give up its memory with `cubeweb resume --from-disk`"
    return Rejection(
        "node(s) could not load the paused state",
        scene.of(cannot),
        detail=detail,
        remedy=lambda _: Remedy(text, replace(workload, platform=""), is_last_resort=True),
    )


@derived("support")
def _unsupported(nodes: NodeTable, saved: VmPlatform | Description | None, origin: Support | None) -> Mask:
    kinds = {node.support for node in nodes.all}
    able = {it for it in kinds if it and saved and not obstacle(saved, it, origin)}
    return np.array([node.support not in able for node in nodes.all], dtype=np.bool_)


@derived("support")
def _states_its_support(nodes: NodeTable) -> Mask:
    return np.array([node.support is not None for node in nodes.all], dtype=np.bool_)


@derived("platform")
def _other_platform(nodes: NodeTable, wanted: str) -> Mask:
    return np.array([node.platform != wanted for node in nodes.all], dtype=np.bool_)


@derived("architecture")
def _other_architecture(nodes: NodeTable, wanted: str) -> Mask:
    return np.array([node.architecture != wanted for node in nodes.all], dtype=np.bool_)


@derived("accelerator")
def _other_accelerator(nodes: NodeTable, wanted: tuple[str, ...]) -> Mask:
    return np.array([node.accelerator not in wanted for node in nodes.all], dtype=np.bool_)
