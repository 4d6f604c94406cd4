"""A command that runs for as long as its caller stays, who may come back to it after a pause."""

import asyncio
import signal
from collections.abc import Callable

from cubenode.guest.backlog import COMEBACK_SECONDS, Backlog
from cubenode.guest.mux import MuxStream
from cubenode.guest.processes import Process
from cubespec.streams import Event, Kind, Stream, decode_event, encode_event

QUEUED_INPUT_MESSAGES = 32


def cause_of(process: Process) -> Event:
    return {"signal": process.killed_by, "out_of_memory": process.ran_out_of_memory}


class Execution:
    def __init__(self, process: Process, request: Event, forget: Callable[[], object]) -> None:
        self.process, self.output = process, Backlog()
        self._request, self._forget = request, forget
        self._inputs: asyncio.Queue[bytes | None] = asyncio.Queue(QUEUED_INPUT_MESSAGES)
        self._received = 0  # The caller's messages.
        self._timed_out = False
        self._waiting: asyncio.TimerHandle | None = None
        self._work = asyncio.create_task(self._run())

    async def _run(self) -> None:
        loop, process, timeout = asyncio.get_running_loop(), self.process, self._request.get("timeout")
        timer = loop.call_later(timeout, self._time_out) if timeout else None
        feeding = asyncio.create_task(self._feed())
        try:
            if not self._request.get("stdin"):
                await process.end_input()
            exit_code = await process.relay_output(self.output.add)
            self.output.end(
                {"event": "exit", "exit_code": exit_code, "timed_out": self._timed_out, **cause_of(process)}
            )
        finally:
            feeding.cancel()
            if timer:
                timer.cancel()

    def _time_out(self) -> None:
        self._timed_out = not self.process.exit_code.done()
        self.process.signal(signal.SIGKILL)

    async def _feed(self) -> None:
        while (data := await self._inputs.get()) is not None:
            await self.process.write(data)
            if self._request.get("acknowledge_input"):
                await self.output.add(Kind.EVENT, encode_event({"event": "input_taken", "bytes": len(data)}))
        await self.process.end_input()

    async def _listen(self, stream: Stream) -> None:
        while True:
            kind, payload = await stream.receive()
            if kind is Kind.INPUT:
                await self._inputs.put(payload)
            elif (event := decode_event(payload))["event"] == "end_input":
                await self._inputs.put(None)
            elif event["event"] == "signal":
                self.process.signal(event["signal"])
            elif event["event"] == "resize":
                self.process.resize(event)
            self._received += 1

    async def attend(self, stream: MuxStream) -> None:
        """The counts tell a caller who comes back what to send again, and that it has missed nothing."""
        if self._waiting:
            self._waiting.cancel()
        self.process.outlives_caller = False
        counts = {"received": self._received, "sent": self.output.sent}
        listening = asyncio.create_task(self._listen(stream))
        listening.add_done_callback(lambda it: it.cancelled() or it.exception())
        try:
            await stream.send_event("started", pid=self.process.pid, **counts)
            await self.output.follow(stream)
        finally:
            listening.cancel()
            if self.output.collected or not self.process.outlives_caller:
                # What was started from a login, such as tmux or a daemon, outlasts a lost connection.
                self.process.signal(signal.SIGKILL, to_descendants=not self.process.is_login)
                self._end()

    def carry_on(self) -> None:
        """After a standstill. If its caller stays away, it goes on with no input, output or timeout."""
        self.output.hold(False)
        if self._waiting:
            self._waiting.cancel()
        if self.output.followers:
            self.process.outlives_caller = False
        else:
            self._waiting = asyncio.get_running_loop().call_later(COMEBACK_SECONDS, self._end)

    def _end(self) -> None:
        self._forget()
        self._work.add_done_callback(lambda _: self.process.release())
        self._work.cancel()
