"""Holds a guest's attempt to connect until it is known whether the other end takes it.

A relay that accepted at once would make every port seem open. So the first packet is routed to a device
that we read. Written back to it, the packet is redirected to our listener. Written to a second device, it is
refused.
"""

import asyncio
import contextlib
import fcntl
import os
import socket
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from cubenode.network.addresses import GATE, REFUSALS

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000
LARGEST_PACKET = 1 << 16


class Attempt(NamedTuple):
    source: str
    source_port: int
    address: str
    port: int


def _open(name: str) -> int:
    device = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TUN | IFF_NO_PI))
    return device


def attempt_in(packet: bytes) -> Attempt | None:
    ports_at = 4 * (packet[0] & 0xF) if packet else 0
    if len(packet) < max(ports_at, 20) + 4 or packet[0] >> 4 != 4 or packet[9] != socket.IPPROTO_TCP:
        return None
    source_port, port = struct.unpack_from("!HH", packet, ports_at)
    return Attempt(socket.inet_ntoa(packet[12:16]), source_port, socket.inet_ntoa(packet[16:20]), port)


class Gate:
    @contextlib.contextmanager
    def watching(self, on_attempt: Callable[[Attempt, bytes], None]) -> Iterator[None]:
        """A guest that gets no answer repeats its attempt."""
        self._gate, self._refusals, loop = _open(GATE), _open(REFUSALS), asyncio.get_running_loop()

        def read() -> None:
            with contextlib.suppress(OSError):
                if attempt := attempt_in(packet := os.read(self._gate, LARGEST_PACKET)):
                    on_attempt(attempt, packet)

        loop.add_reader(self._gate, read)
        try:
            yield
        finally:
            loop.remove_reader(self._gate)

    def admit(self, packet: bytes) -> None:
        os.write(self._gate, packet)

    def refuse(self, packet: bytes) -> None:
        with contextlib.suppress(OSError):
            os.write(self._refusals, packet)
