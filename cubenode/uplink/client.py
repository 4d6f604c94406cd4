"""The worker's calls to its uplink."""

import asyncio
import contextlib
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

from cubespec.streams import Event, SocketStream, StreamError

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
