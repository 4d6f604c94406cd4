"""The processes of a cluster."""

import dataclasses
import socket
import sys
from collections.abc import Callable
from pathlib import Path

import psutil

from cubenode import enclosure, layout
from cubenode.config import NodeConfig
from cubenode.host import programs
from cubenode.images import BuiltImages
from cubespec import logs, memory
from cubeweb.home import BROKER_SOCKET, CONTROL_SOCKET, Home, cache_folder, write_private
from cubeweb.local.options import NodeOptions
from cubeweb.local.supervisor import Child

PYTHON = (sys.executable, "-P", "-m")
REDIS_ROUTINE = "Redis is (starting|now)|Redis version|Configuration loaded|initialized|overcommit|shutdown"
SLIRP_ROUTINE = (
    r"^\* |^(sent|received) tapfd|^Starting slirp|^(Received|Exiting)|^seccomp: |Support for seccomp"
    r"|^exitfd event|^do_slirp is exiting"
)
LEAN = ("--without-mingle", "--without-gossip", "--without-heartbeat")
# The scheduler runs as whoever started `up`, and takes only JSON.
CELERY = (
    sys.executable,
    "-W",
    "ignore:You're running the worker with superuser",
    "-P",
    "-m",
    "cubeweb.run_celery",
    "--quiet",
)


def broker(sockets: Path) -> Child:
    """Redis stores nothing: the database is the truth."""
    command = [programs.find("redis-server"), "--port", "0", "--save", "", "--loglevel", "warning"]
    command += [
        "--unixsocket",
        str(sockets / BROKER_SOCKET),
        "--unixsocketperm",
        "600",
        "--dir",
        str(sockets),
    ]
    return Child("redis", lambda: command, routine=REDIS_ROUTINE)


def _numbered(name: str, number: int) -> str:
    return name if number == 1 else f"{name}-{number}"


def web(*listeners: socket.socket, for_nodes: socket.socket | None = None, number: int = 1) -> Child:
    descriptors = {it.fileno(): "" for it in listeners} | (
        {for_nodes.fileno(): "nodes="} if for_nodes else {}
    )
    command = [*PYTHON, "cubeweb.serve", *(f"{purpose}{it}" for it, purpose in descriptors.items())]
    return Child(_numbered("web", number), lambda: command, pass_fds=list(descriptors))


def scheduler(number: int = 1) -> Child:
    command = [*CELERY, "worker", "--pool=solo", *LEAN]
    return Child(_numbered("scheduler", number), lambda: command, routine="Warm shutdown")


def clock() -> Child:
    return Child("clock", lambda: [*CELERY, "beat"])


def builder() -> Child:
    command = [
        *CELERY,
        "worker",
        "--queues=builds",
        "--hostname=builder",
        "--pool=threads",
        "--concurrency=202",  # Threads are made on demand. CUBEWEB_CONCURRENT_BUILDS limits the two queues.
        *LEAN,
    ]
    return Child("builder", lambda: command, routine="Warm shutdown")


def node_config(
    name: str,
    token: str,
    options: NodeOptions,
    home: Home,
    images: BuiltImages,
    sockets: Path,
    cgroup: Path | str,
    nodes: int = 1,
) -> NodeConfig:
    state, cache = home.node(name), cache_folder()
    state.mkdir(mode=0o711, exist_ok=True)
    capacity, allocatable = options.resources(state, nodes)
    copied = {"labels", "memory_overcommit", "max_starts", "accelerator", "guest_cpu", "opened_ranges"}
    return NodeConfig(
        name=name,
        token=token,
        capacity=capacity,
        allocatable=allocatable,
        cgroup=cgroup if isinstance(cgroup, Path) else None,
        cgroup_problem=cgroup if isinstance(cgroup, str) else "",
        state=state,
        cache=cache,
        runtime=images.runtime.relative_to(cache),
        base_image=images.base.relative_to(cache),
        memory_guard=images.memory_guard.relative_to(cache),
        sockets=sockets,
        control_socket=CONTROL_SOCKET,
        gateway_socket=f"{name}.sock",
        uplink_socket=f"{name[:40]}.uplink",
        address=options.port_address or "0.0.0.0",
        peer_port=options.peer_port,
        image_cache_bytes=options.image_cache,
        has_libvirt_daemon=options.libvirt_uri == "qemu:///system",
        logs_json=logs.is_structured(),
        **options.model_dump(include=copied),
    )


def write_config(config: NodeConfig) -> Path:
    write_private(file := config.state / layout.CONFIG.name, config.model_dump_json(indent=2))
    return file


def node_environment() -> dict[str, str]:
    """A node gets none of the user's, which may hold secrets. libvirt wants a home."""
    env = {"PATH": programs.search_path(), "LANG": "C.UTF-8", "HOME": str(layout.LIBVIRT)}
    env |= memory.MALLOC_VARIABLES
    return env | {"LIBVIRT_DEBUG": "4"}  # Errors only: it warns of every VM's own QEMU arguments.


def uplink(
    config: NodeConfig, options: NodeOptions, inside: Callable[[], psutil.Process | None], *protected: str
) -> Child:
    """A node's way out of its network namespace. Its guests are kept from the `protected` hosts."""

    def command() -> list[str] | None:
        if not (process := inside()):
            return None
        return [
            *PYTHON,
            "cubenode.uplink",
            options.uplink,
            str(process.pid),
            str(config.sockets / config.uplink_socket),
            *protected,
        ]

    return Child(f"{config.name}/net", command, node_environment(), routine=SLIRP_ROUTINE)


def node(config: NodeConfig, options: NodeOptions) -> list[Child]:
    """A local node in its enclosure, and its uplink."""
    command = enclosure.command(write_config(config))
    worker = Child(config.name, lambda: command, node_environment(), is_wrapper=True, stop_seconds=60)
    return [worker, dataclasses.replace(uplink(config, options, worker.wrapped), attached_to=worker)]
