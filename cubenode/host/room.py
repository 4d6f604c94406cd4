"""What a node can hold, by its own count."""

from collections.abc import Sequence

from cubenode.config import NodeConfig
from cubespec import sizes
from cubespec.messages import SandboxSpec
from cubespec.resources import MEMORY, PODS


def vm_memory_cap(config: NodeConfig) -> int:
    return int(config.allocatable[MEMORY] * config.memory_overcommit)


def lacking(config: NodeConfig, new: SandboxSpec, others: Sequence[SandboxSpec]) -> str:
    """What there is too little of for one more, if anything."""
    specs, allocatable = [new, *others], config.allocatable
    if len(specs) > allocatable[PODS]:
        return "room for sandboxes"
    if sum(sizes.vm_memory(spec.limits) for spec in specs) > vm_memory_cap(config):
        return "memory for VMs"
    for name, amount in new.requests.items():
        # An operator may have given the node an extended resource that it does not know of.
        if (
            amount
            and name in allocatable
            and sum(it.requests.get(name, 0) for it in specs) > allocatable[name]
        ):
            return name
    return ""
