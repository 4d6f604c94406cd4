"""What the ways out have in common: each passes ports of the machine to its node."""

import socket
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol


class Port(NamedTuple):
    protocol: str
    address: str
    port: int
    relay_port: int

    def take(self) -> socket.socket:
        """Raises OSError if something else has it."""
        is_tcp = self.protocol == "tcp"
        holder = socket.socket(socket.AF_INET, socket.SOCK_STREAM if is_tcp else socket.SOCK_DGRAM)
        try:
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, is_tcp)
            holder.bind((self.address, self.port))
            if is_tcp:
                holder.listen(0)
        except OSError:
            holder.close()
            raise
        return holder


class Way(Protocol):
    @property
    def is_up(self) -> bool: ...

    def running(self) -> AbstractContextManager[None]: ...

    def open(self, port: Port) -> None: ...

    def close(self, port: Port) -> None: ...
