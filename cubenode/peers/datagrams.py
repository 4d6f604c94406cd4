"""UDP as a pipe."""

import asyncio
import contextlib
import socket
from collections.abc import Callable

QUEUED = 64
IDLE_SECONDS = 25  # Less than the kernel remembers where a flow was going.


class Flow(asyncio.DatagramProtocol):
    """The datagrams between two ends. As on a network, those that find no room are dropped."""

    def __init__(self, send: Callable[[bytes], None] | None = None) -> None:
        self._send = send
        self._own: asyncio.DatagramTransport | None = None
        self._queue: asyncio.Queue[bytes] = asyncio.Queue(QUEUED)
        self._idle: asyncio.Timeout | None = None

    @classmethod
    async def to(cls, address: str, port: int) -> "Flow":
        loop = asyncio.get_running_loop()
        transport, flow = await loop.create_datagram_endpoint(
            cls, remote_addr=(address, port), family=socket.AF_INET
        )
        flow._own, flow._send = transport, transport.sendto
        return flow

    def datagram_received(self, data: bytes, sender: object = None) -> None:
        with contextlib.suppress(asyncio.QueueFull):
            self._queue.put_nowait(data)

    async def read(self) -> bytes | None:
        """Raises TimeoutError when neither end has sent anything for a while."""
        try:
            async with asyncio.timeout(IDLE_SECONDS) as self._idle:
                return await self._queue.get()
        finally:
            self._idle = None

    async def write(self, data: bytes | None) -> None:
        if data is not None and self._send:
            self._send(data)
        if self._idle and not self._idle.expired():
            self._idle.reschedule(asyncio.get_running_loop().time() + IDLE_SECONDS)

    async def finish(self) -> None:
        self.abort()

    def abort(self) -> None:
        self._send = None
        if self._own:
            self._own.close()
