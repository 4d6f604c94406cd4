"""The worker's calls to its uplink."""

import asyncio
import contextlib
import socket
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

from cubespec.streams import Event, Kind, SocketStream, StreamError, decode_event, encode_event

ANSWER_SECONDS = 15


class Uplink:
    def __init__(self, socket: Path) -> None:
        self._socket = socket

    async def _call(self, name: str, /, **arguments: Any) -> Event:
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                with contextlib.closing(
                    SocketStream(*await asyncio.open_unix_connection(self._socket))
                ) as stream:
                    await stream.send_event(name, **arguments)
                    return await stream.receive_event("done")
        except OSError:
            raise StreamError("unavailable", "The node's uplink does not answer.") from None

    async def sync(self, forwards: list[Event]) -> tuple[list[IPv4Address], dict[str, str]]:
        """Forward exactly these ports. Returns the machine's addresses, and by relay port what failed."""
        answer = await self._call("sync", forwards=forwards)
        return [IPv4Address(it) for it in answer["addresses"]], answer["problems"]

    async def look_up(self, name: str, record_type: int) -> bytes:
        return bytes.fromhex((await self._call("look_up", name=name, type=record_type))["answer"])

    async def connect(self, host: str, port: int) -> socket.socket:
        return await self._open_socket("connect", host, port)

    async def listen(self, host: str, port: int) -> socket.socket:
        return await self._open_socket("listen", host, port)

    async def _open_socket(self, how: str, host: str, port: int) -> socket.socket:
        """A socket stays in the network in which it was made, so its traffic does not pass the uplink."""
        loop, answered = asyncio.get_running_loop(), asyncio.Event()
        request = encode_event({"event": how, "host": host, "port": port})
        try:
            with socket.socket(socket.AF_UNIX) as own:
                own.setblocking(False)
                own.connect(str(self._socket))
                own.sendall(SocketStream.HEADER.pack(Kind.EVENT, len(request)) + request)
                loop.add_reader(own.fileno(), answered.set)
                try:
                    await asyncio.wait_for(answered.wait(), ANSWER_SECONDS)
                finally:
                    loop.remove_reader(own.fileno())
                answer, descriptors, _, _ = socket.recv_fds(own, 4096, 1)
        except OSError:
            raise StreamError("unavailable", "The node's uplink does not answer.") from None
        if not descriptors:
            decode_event(answer[SocketStream.HEADER.size :])  # This raises its error.
        (opened := socket.socket(fileno=descriptors[0])).set_inheritable(False)
        return opened
