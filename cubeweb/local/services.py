"""The processes of a local cluster."""

import socket
import sys
from pathlib import Path

from cubenode import enclosure, layout, programs
from cubenode.config import NodeConfig
from cubenode.images import BuiltImages
from cubeweb.home import BROKER_SOCKET, CONTROL_SOCKET, Home, cache_folder, write_private
from cubeweb.local.options import Options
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
    "celery",
    "--quiet",
    "--app=cubeweb.celery",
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


def web(*listeners: socket.socket) -> Child:
    descriptors = [listener.fileno() for listener in listeners]
    return Child("web", lambda: [*PYTHON, "cubeweb.serve", *map(str, descriptors)], pass_fds=descriptors)


def scheduler() -> list[Child]:
    return [
        Child("scheduler", lambda: [*CELERY, "worker", "--pool=solo", *LEAN], routine="Warm shutdown"),
        Child("clock", lambda: [*CELERY, "beat"]),
    ]


def builder() -> Child:
    command = [
        *CELERY,
        "worker",
        "--queues=builds",
        "--hostname=builder",
        "--pool=threads",
        "--concurrency=2",
        *LEAN,
    ]
    return Child("builder", lambda: command, routine="Warm shutdown")


def node(
    name: str,
    token: str,
    options: Options,
    home: Home,
    images: BuiltImages,
    sockets: Path,
    cgroup: Path | str,
) -> list[Child]:
    """The node in its enclosure, and its way out of its network namespace."""
    state, cache = home.node(name), cache_folder()
    state.mkdir(mode=0o711, exist_ok=True)
    capacity, allocatable = options.node_resources(state)
    config = NodeConfig(
        name=name,
        token=token,
        labels=options.labels,
        capacity=capacity,
        allocatable=allocatable,
        memory_overcommit=options.memory_overcommit,
        max_starts=options.max_starts,
        accelerator=options.accelerator,
        guest_cpu=options.guest_cpu,
        cgroup=cgroup if isinstance(cgroup, Path) else None,
        cgroup_problem=cgroup if isinstance(cgroup, str) else "",
        state=state,
        cache=cache,
        runtime=images.runtime.relative_to(cache),
        base_image=images.base.relative_to(cache),
        memory_guard=images.memory_guard.relative_to(cache),
        sockets=sockets,
        control_socket=CONTROL_SOCKET,
        broker_socket=BROKER_SOCKET,
        gateway_socket=f"{name}.sock",
        uplink_socket=f"{name}.uplink",
        address=options.node_address(name),
        opened_ranges=options.opened_ranges,
        image_cache_bytes=options.image_cache,
    )
    config_file = state / layout.CONFIG.name
    write_private(config_file, config.model_dump_json(indent=2))
    # A node gets none of the user's environment, which may hold secrets. libvirt wants a home.
    env = {"PATH": programs.search_path(), "LANG": "C.UTF-8", "HOME": str(layout.LIBVIRT)}
    env["LIBVIRT_DEBUG"] = "4"  # Errors only: it warns of every VM's own QEMU arguments.
    worker = Child(name, lambda: enclosure.command(config_file), env, is_wrapper=True, stop_seconds=60)

    def uplink_command() -> list[str] | None:
        if not (inside := worker.wrapped()):
            return None
        return [
            *PYTHON,
            "cubenode.uplink",
            options.uplink,
            str(inside.pid),
            str(sockets / config.uplink_socket),
        ]

    return [worker, Child(f"{name}/net", uplink_command, env, attached_to=worker, routine=SLIRP_ROUTINE)]
