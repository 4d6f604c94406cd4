"""No two workloads on a node hold the same host port."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from apps.scheduling.engine.rejection import Rejection, Remedy
from apps.scheduling.engine.scene import Scene
from apps.scheduling.engine.view.tallies import PortUsers


def node_ports(scene: Scene) -> Iterator[Rejection]:
    workload = scene.workload
    if not workload.host_ports:
        return
    taken = {port: scene.count(PortUsers(port)) > 0 for port in workload.host_ports}

    def listed(at: int) -> str:
        return ", ".join(str(port) for port in taken if taken[port][at])

    def give_up(at: int) -> Remedy:
        free = tuple(port for port in taken if not taken[port][at])
        return Remedy(f"do without host port {listed(at)}", replace(workload, host_ports=free))

    yield Rejection(
        "node(s) didn't have free ports for the requested pod ports",
        np.logical_or.reduce(list(taken.values())),
        curable=True,
        detail=lambda at: f"{listed(at)} in use",
        remedy=give_up,
    )
