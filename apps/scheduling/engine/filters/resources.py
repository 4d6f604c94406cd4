"""Requests must fit in what is allocatable, and VMs under the node's cap on their memory."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from apps.scheduling.engine.arrays import Ints
from apps.scheduling.engine.model import bounded
from apps.scheduling.engine.rejection import Rejection, Remedy
from apps.scheduling.engine.scene import Scene
from apps.scheduling.engine.view.nodes import NodeTable, allocatable, derived, limits
from apps.scheduling.engine.view.tallies import HEADCOUNT, Requested, VmMemory
from cubespec.resources import MEMORY, PODS, format_amount, is_bytes

_MEBIBYTE = 2**20


def node_resources_fit(scene: Scene) -> Iterator[Rejection]:
    slots, used = scene.of(allocatable(scene.nodes, PODS)), scene.count(HEADCOUNT)
    yield Rejection(
        "Too many pods",
        used >= slots,
        curable=True,
        detail=lambda at: f"{used[at]} of {slots[at]} slots taken",
    )
    for resource, amount in scene.workload.requests.items():
        if amount and resource != PODS:
            yield from _fit_request(scene, resource)


def vm_memory(scene: Scene) -> Iterator[Rejection]:
    workload = scene.workload
    if not workload.vm_memory:
        return

    def shrink(less: int) -> Remedy:
        smaller = replace(workload, vm_memory=workload.vm_memory - less)
        return Remedy(f"use a VM of at most {format_amount(MEMORY, smaller.vm_memory)}", smaller)

    caps, used = scene.of(_vm_memory_caps(scene.nodes)), scene.count(VmMemory())
    reason = "node(s) had no room for the VM's memory"
    yield from _fit(reason, MEMORY, workload.vm_memory, caps, used, shrink, may_be_zero=False)


def _fit_request(scene: Scene, resource: str) -> Iterator[Rejection]:
    workload = scene.workload
    wanted = workload.requests[resource]

    def request_less(less: int) -> Remedy:
        text = f"request {format_amount(resource, less)} less" if less < wanted else "request no"
        requests = {**workload.requests, resource: wanted - less}
        return Remedy(
            f"{text} {resource}", replace(workload, requests=requests), is_last_resort=less >= wanted
        )

    total, used = scene.of(allocatable(scene.nodes, resource)), scene.count(Requested(resource))
    return _fit(f"Insufficient {resource}", resource, wanted, total, used, request_less, may_be_zero=True)


def _fit(
    reason: str,
    resource: str,
    wanted: int,
    total: Ints,
    used: Ints,
    reduce: Callable[[int], Remedy],
    *,
    may_be_zero: bool,
) -> Iterator[Rejection]:
    free = total - used
    short = free < bounded(wanted)
    if not np.count_nonzero(short):
        return

    def room(at: int) -> int:
        amount = max(int(free[at]), 0)
        # Nobody wants to read an odd number of bytes; rounding down keeps the advice true.
        odd = is_bytes(resource) and amount > _MEBIBYTE and amount % 10**6
        return amount - amount % _MEBIBYTE if odd else amount

    yield Rejection(
        reason,
        short,
        curable=total >= bounded(wanted),
        detail=lambda at: (
            f"needs {format_amount(resource, wanted)}, {format_amount(resource, room(at))} free"
        ),
        remedy=lambda at: reduce(wanted - room(at)) if room(at) or may_be_zero else None,
        sacrifice=lambda: np.clip(1 - free / float(wanted), 0, 1),
    )


@derived("max_vm_memory")
def _vm_memory_caps(nodes: NodeTable) -> Ints:
    return limits(node.max_vm_memory for node in nodes.all)
