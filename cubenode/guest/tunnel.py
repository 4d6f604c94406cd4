"""TCP connections to the sandbox's own ports, which need no network outside it."""

import asyncio
import contextlib

from cubenode.guest.backlog import COMEBACK_SECONDS, Backlog
from cubenode.guest.mux import MuxStream
from cubespec.streams import CHUNK, Event, Kind, Stream, StreamError


class Tunnels:
    def __init__(self) -> None:
        self.own_address = ""
        self._held = False
        self._answers: dict[str, tuple[Backlog, asyncio.Task[None]]] = {}

    async def _open(self, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        for address in ("127.0.0.1", "::1", self.own_address):
            with contextlib.suppress(OSError):
                return await asyncio.open_connection(address, port)
        raise StreamError("port_closed", f"Nothing listens on port {port}.")

    async def connect(self, request: Event, stream: Stream) -> None:
        """Both ways at once, for as long as the stream lasts."""
        reader, writer = await self._open(request["port"])

        async def inwards() -> None:
            with contextlib.suppress(OSError, StreamError):
                await _pass_on(stream, writer)
                writer.write_eof()

        sending = asyncio.create_task(inwards())
        try:
            await stream.send_event("opened")
            with contextlib.suppress(OSError):
                while data := await reader.read(CHUNK):
                    await stream.send(Kind.OUTPUT, data)
            await stream.send_event("done")
        finally:
            sending.cancel()
            writer.close()

    async def ask(self, request: Event, stream: MuxStream) -> None:
        """A whole request, and then its answer, which can be followed again by its `tag` after a pause."""
        reader, writer = await self._open(request["port"])
        try:
            await stream.send_event("opened")
            with contextlib.suppress(OSError):
                await _pass_on(stream, writer)
            if self._held:  # Its caller asks again after the pause, and the server is frozen until then.
                raise StreamError("paused", "The sandbox is being paused.")
        except BaseException:
            writer.close()
            raise
        answer = Backlog()
        self._answers[request["tag"]] = answer, asyncio.create_task(_collect(reader, writer, answer))
        await stream.send_event("asked")
        await self._follow(request["tag"], stream)

    async def follow_answer(self, request: Event, stream: MuxStream) -> None:
        if request["tag"] not in self._answers:
            raise StreamError("not_found", "The sandbox no longer has that answer.")
        await stream.send_event("opened")
        await self._follow(request["tag"], stream)

    async def _follow(self, tag: str, stream: MuxStream) -> None:
        answer = self._answers[tag][0]
        try:
            await answer.follow(stream)
        finally:
            if not answer.held:
                self._hang_up(tag)

    def _hang_up(self, tag: str) -> None:
        answer, task = self._answers.get(tag, (None, None))
        if answer and task and not answer.followers and not answer.held:
            task.cancel()
            del self._answers[tag]

    def hold(self, held: bool) -> None:
        self._held = held
        for tag, (answer, _) in self._answers.items():
            answer.hold(held)
            if not held:
                asyncio.get_running_loop().call_later(COMEBACK_SECONDS, self._hang_up, tag)


async def _pass_on(stream: Stream, writer: asyncio.StreamWriter) -> None:
    while (message := await stream.receive())[0] is Kind.INPUT:
        writer.write(message[1])
        await writer.drain()


async def _collect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, answer: Backlog) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(CHUNK):
            await answer.add(Kind.OUTPUT, data)
    answer.end({"event": "done"})
