"""Hosts that are network and mount namespaces, with no link to this machine's own network."""

import contextlib
import os
import socket
import subprocess

import psutil

from cubenode.host import programs
from tests.support.waiting import until

IS_ROOT = os.geteuid() == 0


def free_ports(count):
    with contextlib.ExitStack() as held:
        listeners = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [it.getsockname()[1] for it in listeners]


@contextlib.contextmanager
def _namespaces(*unshare):
    """Yields the id of a process that keeps them alive."""
    with subprocess.Popen([*unshare, "cat"], stdin=subprocess.PIPE) as holder:
        until(lambda: psutil.Process(holder.pid).name() == "cat")
        yield holder.pid


class Host:
    def __init__(self, pid):
        self.pid, self._back_to_user = pid, []

    @classmethod
    @contextlib.contextmanager
    def new(cls, beside=None):
        """Those beside each other share a user namespace, so that an ordinary user can link them."""
        unshare = (
            [*beside.as_root, "unshare"] if beside else ["unshare", *([] if IS_ROOT else ["--map-root-user"])]
        )
        with contextlib.ExitStack() as held:
            host = cls(held.enter_context(_namespaces(*unshare, "--net", "--mount")))
            host.ip("link set lo up")
            if not IS_ROOT:
                # One for all of the user's processes, or a later one could not enter an earlier one's node.
                ids = f"--map-user={os.geteuid()}", f"--map-group={os.getegid()}"
                pid = held.enter_context(_namespaces(*host.as_root, "unshare", *ids))
                host._back_to_user = ["nsenter", f"--user=/proc/{pid}/ns/user", "--preserve-credentials"]
            yield host

    @property
    def user_flags(self):
        return [] if IS_ROOT else [f"--user=/proc/{self.pid}/ns/user", "--preserve-credentials"]

    @property
    def as_root(self):
        return [
            "nsenter",
            f"--target={self.pid}",
            *self.user_flags,
            "--net",
            "--mount",
            f"--wd={os.getcwd()}",
        ]

    @property
    def as_user(self):
        """Enters it as whoever runs the tests."""
        return [*self.as_root, *self._back_to_user]

    def run(self, *command, stdin=""):
        return subprocess.run(
            [*self.as_root, *command], input=stdin, capture_output=True, text=True, check=True
        ).stdout

    def ip(self, *lines):
        self.run(programs.find("ip"), "-batch", "-", stdin="\n".join(lines))
