"""The way out that needs no privilege: slirp4netns turns packets into the machine's sockets."""

import contextlib
import json
import os
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cubenode.errors import NodeError
from cubenode.host import programs
from cubenode.uplink.ports import Port

FLAGS = ("--configure", "--disable-host-loopback", "--disable-dns", "--enable-seccomp", "--mtu=65520")
LINK = "169.254.64.0/24"


class Relay:
    def __init__(self, node_pid: int, api_socket: Path) -> None:
        self._node_pid, self._api_socket = node_pid, api_socket
        self._ids: dict[Port, int] = {}

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._api_socket.unlink(missing_ok=True)
        (ready, says_ready), (sees_exit, alive) = os.pipe(), os.pipe()
        command = [programs.find("slirp4netns"), *FLAGS, f"--cidr={LINK}", f"--api-socket={self._api_socket}"]
        command += [f"--ready-fd={says_ready}", f"--exit-fd={sees_exit}", str(self._node_pid), "uplink"]
        with subprocess.Popen(command, pass_fds=(says_ready, sees_exit)) as self._process:
            try:
                os.close(says_ready)
                if not os.read(ready, 1):
                    raise NodeError("slirp4netns did not start.")
                yield
            finally:
                os.close(alive)

    @property
    def is_up(self) -> bool:
        return self._process.poll() is None

    def _call(self, name: str, **arguments: object) -> Any:
        with socket.socket(socket.AF_UNIX) as api:
            api.settimeout(5)
            api.connect(str(self._api_socket))
            api.sendall(json.dumps({"execute": name, "arguments": arguments}).encode())
            api.shutdown(socket.SHUT_WR)
            answer = json.loads(api.recv(4096))
        if "error" in answer:
            raise OSError(0, answer["error"]["desc"])
        return answer["return"]

    def open(self, port: Port) -> None:
        port.take().close()  # slirp4netns does not say why it cannot.
        forward = {"proto": port.protocol, "host_addr": port.address, "host_port": port.port}
        self._ids[port] = self._call("add_hostfwd", **forward, guest_port=port.relay_port)["id"]

    def close(self, port: Port) -> None:
        self._call("remove_hostfwd", id=self._ids.pop(port))
