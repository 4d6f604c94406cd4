"""A workload must tolerate each NoSchedule and NoExecute taint of its node."""

from collections.abc import Iterator
from dataclasses import replace

from apps.scheduling.engine.arrays import Mask
from apps.scheduling.engine.rejection import Rejection, Remedy
from apps.scheduling.engine.scene import Scene
from apps.scheduling.engine.view.nodes import Facet, NodeTable, derived
from cubespec.placement import Taint, Toleration

_HARD_EFFECTS = ("NoSchedule", "NoExecute")


def taint_toleration(scene: Scene) -> Iterator[Rejection]:
    workload = scene.workload

    def blocking(at: int) -> list[Taint]:
        return untolerated(scene.node(at).taints, workload.tolerations, _HARD_EFFECTS)

    def listed(at: int) -> str:
        return ", ".join(map(str, blocking(at)))

    def tolerate(at: int) -> Remedy:
        added = (Toleration(key=taint.key, value=taint.value, effect=taint.effect) for taint in blocking(at))
        return Remedy(
            f"tolerate {listed(at)}", replace(workload, tolerations=(*workload.tolerations, *added))
        )

    yield Rejection(
        "node(s) had untolerated taint(s)",
        scene.of(barred_by_taints(scene.nodes, workload.tolerations)),
        detail=lambda at: f"does not tolerate {listed(at)}",
        remedy=tolerate,
    )


def untolerated(
    taints: tuple[Taint, ...] | None, tolerations: tuple[Toleration, ...], effects: tuple[str, ...]
) -> list[Taint]:
    return [
        taint
        for taint in taints or ()
        if taint.effect in effects and not any(toleration.tolerates(taint) for toleration in tolerations)
    ]


@derived("taints")
def taint_sets(nodes: NodeTable) -> Facet[tuple[Taint, ...]]:
    return Facet(node.taints for node in nodes.all)


@derived("taints")
def barred_by_taints(nodes: NodeTable, tolerations: tuple[Toleration, ...]) -> Mask:
    return taint_sets(nodes).where(lambda taints: bool(untolerated(taints, tolerations, _HARD_EFFECTS)))
