"""What a node is told at its start."""

from ipaddress import IPv4Network
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from cubespec.messages import Accelerator
from cubespec.resources import Resources
from cubespec.tls import Identity


class Remote(BaseModel):
    """For a node whose control plane is on another machine."""

    cluster_certificate: str
    identity: Identity
    gateway_host: str


class NodeConfig(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    token: str = Field(repr=False)
    remote: Remote | None = None
    labels: dict[str, str]
    capacity: Resources
    allocatable: Resources
    memory_overcommit: float
    max_starts: int
    accelerator: Accelerator | None  # None asks for a probe.
    guest_cpu: str | None  # None is the best that the machine has.
    cgroup: Path | None
    cgroup_problem: str  # Why it has none.
    address: str  # On which it offers host ports.
    peer_host: str = "127.0.0.1"  # Where it listens for other nodes.
    peer_port: int = 0
    opened_ranges: list[IPv4Network]  # Private ones that its guests may reach all the same.
    image_cache_bytes: int
    has_libvirt_daemon: bool
    logs_json: bool

    state: Path
    cache: Path
    runtime: Path  # This and the next two are relative to the cache.
    base_image: Path
    memory_guard: Path

    sockets: Path
    control_socket: str  # These three are names in the sockets folder.
    gateway_socket: str
    uplink_socket: str
