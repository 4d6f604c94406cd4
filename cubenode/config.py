"""What a node is told at its start."""

from ipaddress import IPv4Network
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from cubespec.messages import Accelerator
from cubespec.resources import Resources


class NodeConfig(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    token: str
    labels: dict[str, str]
    capacity: Resources
    allocatable: Resources
    memory_overcommit: float
    max_starts: int
    accelerator: Accelerator | None  # None asks for a probe.
    guest_cpu: str
    cgroup: Path | None
    cgroup_problem: str  # Why it has none.
    address: str  # On which it offers host ports.
    opened_ranges: list[IPv4Network]  # Private ones that its guests may reach all the same.
    image_cache_bytes: int

    state: Path
    cache: Path
    runtime: Path  # This and the next two are relative to the cache.
    base_image: Path
    memory_guard: Path

    sockets: Path
    control_socket: str  # These four are names in the sockets folder.
    broker_socket: str
    gateway_socket: str
    uplink_socket: str
