"""What a running cluster holds on the machine: its home, its port, its folder of sockets and its cgroups."""

import contextlib
import errno
import fcntl
import hashlib
import os
import shutil
import socket
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from cubenode.host import cgroups
from cubeweb.cli.errors import CommandError
from cubeweb.home import CONTROL_SOCKET, Home

SOCKETS_PREFIX = "cubeweb-sockets-"
BACKLOG = 2048


@contextlib.contextmanager
def lock_home(home: Home) -> Iterator[None]:
    home.create()
    with home.lock.open("a+") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.seek(0)
            raise CommandError(
                f"A cluster or a node already runs in {home.path} (process {lock.read().strip()}). "
                "Stop it, or name another folder with CUBEWEB_HOME."
            ) from None
        lock.truncate(0)
        print(os.getpid(), file=lock, flush=True)
        yield


def listen(host: str, port: int, flag: str, *, shared: bool = False) -> socket.socket:
    """The supervisor keeps the socket, so connections wait while the web process restarts."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server(
            (host, port), family=family, backlog=BACKLOG, reuse_port=shared, dualstack_ipv6=host == "::"
        )
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise CommandError(f"Port {port} is in use. Choose another with {flag}.") from None
        raise CommandError(
            f"Cannot listen on {flag.replace('port', 'host')} {host} {flag} {port}: {error.strerror}"
        ) from None


def listen_locally(path: Path) -> socket.socket:
    return socket.create_server(str(path), family=socket.AF_UNIX, backlog=BACKLOG)


@contextlib.contextmanager
def sockets_folder(home: Home, *, is_in_use: Callable[[], bool] = bool) -> Iterator[Path]:
    """One that a node's enclosure has mounted stays."""
    if not is_in_use():
        _remove_sockets_folder(home)  # One that a killed supervisor left.
    parents = ("/run", f"/run/user/{os.geteuid()}", "/tmp")
    parent = next(folder for folder in parents if os.access(folder, os.W_OK))
    try:
        if not home.run_link.is_symlink():
            home.run_link.symlink_to(tempfile.mkdtemp(prefix=SOCKETS_PREFIX, dir=parent))
        yield home.run_link.readlink()
    finally:
        if not is_in_use():
            _remove_sockets_folder(home)


@contextlib.contextmanager
def node_cgroup(
    home: Home, node: str, millicores: int, *, is_in_use: Callable[[], bool] = bool
) -> Iterator[Path | str]:
    """Its folder, or why there is none. The name is fixed, so a killed supervisor's is reused."""
    name = f"cubeweb-{hashlib.sha256(os.fsencode(home.path)).hexdigest()[:12]}-{node}"
    with contextlib.ExitStack() as held:
        made: Path | str
        try:
            group = cgroups.Cgroups(made := cgroups.find_parent() / name)
            held.callback(lambda: None if is_in_use() else group.destroy())
            group.create(millicores)
        except (cgroups.NoCgroups, OSError) as error:
            made = str(error)
        yield made


def _remove_sockets_folder(home: Home) -> None:
    if home.run_link.is_symlink():
        folder = home.run_link.readlink()
        # A copy of a running cluster's home points at that cluster's sockets.
        if folder.name.startswith(SOCKETS_PREFIX) and not _answers(folder):
            shutil.rmtree(folder, ignore_errors=True)
        home.run_link.unlink()


def _answers(folder: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(folder / CONTROL_SOCKET)) == 0
