"""What `cubeweb up` is asked for, and the share of the machine that each node gets."""

import os
import shutil
from dataclasses import dataclass
from ipaddress import IPv4Network
from pathlib import Path

import psutil

from cubespec.messages import Accelerator
from cubespec.resources import CPU, DISK, MEMORY, PODS, Resources

SANDBOXES_ON_A_NODE = 110
SHARE_FOR_SANDBOXES = 0.9  # Of memory and disk; the host and the control plane need the rest.


@dataclass(frozen=True)
class Options:
    host: str
    port: int
    nodes: int
    capacity: Resources
    labels: dict[str, str]
    accelerator: Accelerator | None
    guest_cpu: str
    max_starts: int
    memory_overcommit: float
    uplink: str
    opened_ranges: list[IPv4Network]
    port_address: str
    image_cache: int

    @property
    def node_names(self) -> list[str]:
        return [f"node-{number}" for number in range(1, self.nodes + 1)]

    def node_address(self, name: str) -> str:
        """Nodes that share a machine each need an address, so that each can have every port."""
        number = self.node_names.index(name) + 1
        return self.port_address if number == 1 else f"127.0.0.{number}"

    def node_resources(self, state: Path) -> tuple[Resources, Resources]:
        """A node's capacity and what of it is allocatable. What was asked for is taken as it is."""
        memory, disk = psutil.virtual_memory().total / self.nodes, shutil.disk_usage(state).free / self.nodes
        counts = {CPU: 1000 * len(os.sched_getaffinity(0)) // self.nodes, PODS: SANDBOXES_ON_A_NODE}

        def resources(share: float) -> Resources:
            sizes = {MEMORY: int(memory * share) >> 20 << 20, DISK: int(disk * share) >> 20 << 20}
            return counts | sizes | self.capacity

        return resources(1), resources(SHARE_FOR_SANDBOXES)
