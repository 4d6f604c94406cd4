"""What a node is asked to be, and the share of the machine that it gets."""

import os
import shutil
from dataclasses import dataclass
from ipaddress import IPv4Network
from pathlib import Path

import psutil
from pydantic import BaseModel

from cubespec.messages import Accelerator
from cubespec.resources import CPU, DISK, MEMORY, PODS, Resources

SANDBOXES_ON_A_NODE = 110
SHARE_FOR_SANDBOXES = 0.9  # Of memory and disk; the host and the control plane need the rest.


class NodeOptions(BaseModel):
    capacity: Resources = {}
    labels: dict[str, str] = {}
    accelerator: Accelerator | None = None
    guest_cpu: str | None = None
    max_starts: int = 8
    memory_overcommit: float = 4
    uplink: str = "relay"
    opened_ranges: list[IPv4Network] = []
    port_address: str | None = None
    peer_port: int = 0
    image_cache: int = 20 << 30
    libvirt_uri: str | None = None

    def resources(self, state: Path, nodes: int = 1) -> tuple[Resources, Resources]:
        """A node's capacity and what of it is allocatable. What was asked for is taken as it is."""
        memory, disk = psutil.virtual_memory().total / nodes, shutil.disk_usage(state).free / nodes
        counts = {CPU: 1000 * len(os.sched_getaffinity(0)) // nodes, PODS: SANDBOXES_ON_A_NODE}

        def resources(share: float) -> Resources:
            sizes = {MEMORY: int(memory * share) >> 20 << 20, DISK: int(disk * share) >> 20 << 20}
            return counts | sizes | self.capacity

        return resources(1), resources(SHARE_FOR_SANDBOXES)


@dataclass(frozen=True)
class Options:
    """Of `cubeweb up`."""

    host: str
    port: int
    node_host: str
    node_port: int
    nodes: int
    webs: int
    schedulers: int
    node: NodeOptions

    @property
    def node_names(self) -> list[str]:
        return [f"node-{number}" for number in range(1, self.nodes + 1)]

    def node_address(self, name: str) -> str:
        """Nodes that share a machine each need an address, so that each can have every port."""
        if (number := self.node_names.index(name) + 1) > 1:
            return f"127.0.0.{number}"
        return self.node.port_address or ("0.0.0.0" if self.node.uplink == "kernel" else "127.0.0.1")
