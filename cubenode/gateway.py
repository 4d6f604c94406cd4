"""Where the control plane reaches this node's sandboxes: one connection for each stream."""

import asyncio
import contextlib
import hmac
import secrets
from collections.abc import Mapping
from pathlib import Path

from cubenode.sandbox import Sandbox
from cubespec.streams import Event, Kind, SocketStream, Stream, StreamError

GREETING_SECONDS = 10


class Gateway:
    def __init__(self, sandboxes: Mapping[str, Sandbox]) -> None:
        self._sandboxes = sandboxes
        self.secret = secrets.token_urlsafe(32)

    async def listen(self, path: Path) -> None:
        self._server = await asyncio.start_unix_server(self._serve, path, backlog=1024)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(SocketStream(reader, writer)) as caller:
            try:
                async with asyncio.timeout(GREETING_SECONDS):
                    sandbox = self._admit(await caller.receive_event("connect"))
                    request = await caller.receive_event()
                if request["event"] == "logs":
                    await _send_logs(sandbox, request, caller)
                else:
                    with contextlib.closing(await (await sandbox.channel()).open(request)) as guest:
                        await _relay(caller, guest)
            except StreamError as error:
                with contextlib.suppress(StreamError):
                    await caller.send_error(error)
            except TimeoutError:
                pass
            await _linger(reader, writer)

    def _admit(self, greeting: Event) -> Sandbox:
        if not hmac.compare_digest(str(greeting.get("secret")).encode(), self.secret.encode()):
            raise StreamError("unavailable", "The sandbox's node has restarted and not yet registered.")
        sandbox = self._sandboxes.get(greeting["sandbox"])
        if sandbox is None or sandbox.order.generation != greeting["generation"]:
            raise StreamError("not_running", "The sandbox is not on its node.")
        return sandbox


async def _linger(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Closing with unread input would reset the connection, and the caller would lose the last answer."""
    with contextlib.suppress(OSError, RuntimeError):
        writer.write_eof()
        while await reader.read(1 << 16):
            pass


async def _copy(source: Stream, target: Stream) -> None:
    while True:
        await target.send(*await source.receive())


async def _relay(caller: Stream, guest: Stream) -> None:
    async def inwards() -> None:
        with contextlib.suppress(StreamError):
            await _copy(caller, guest)
        guest.close()

    feeding = asyncio.create_task(inwards())
    try:
        await _copy(guest, caller)
    finally:
        feeding.cancel()
        await asyncio.wait([feeding])


async def _send_logs(sandbox: Sandbox, request: Event, caller: Stream) -> None:
    async def send() -> None:
        await caller.send_event("opened")
        async for data in sandbox.logs[request["source"]].read(
            tail=request["tail"], follow=request["follow"]
        ):
            await caller.send(Kind.OUTPUT, data)
        await caller.send_event("done")

    # The caller sends nothing more, so a receive that ends means that it has left.
    tasks = [asyncio.create_task(send()), asyncio.create_task(caller.receive())]
    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
