"""The agent's operations on commands."""

import asyncio
import contextlib
import os
import signal

from cubenode.guest.processes import Defaults, Process, ProcessTable
from cubespec.streams import Event, Kind, Stream, StreamError, decode_event

QUEUED_INPUT_MESSAGES = 32


class Commands:
    def __init__(self, defaults: Defaults) -> None:
        self.table = ProcessTable(defaults)
        self._main: Process | None = None

    def detach(self) -> None:
        """Commands will outlive their callers, and the main command's log stops cleanly."""
        for process in self.table.running.values():
            process.outlives_caller = process.may_outlive_caller
        if self._main:
            self._main.hold_output(True)

    def attach(self) -> None:
        if self._main:
            self._main.hold_output(False)

    async def terminate(self, request: Event, stream: Stream) -> None:
        """Ask the workload to end, and answer when it has.

        The main command gets `signal`. Without `main_only`, every other process gets SIGTERM.
        """
        main, workload = self._main, self.table.workload
        if main and not main.exit_code.done():
            with contextlib.suppress(ProcessLookupError):
                os.kill(main.pid, request.get("signal", signal.SIGTERM))
        if main and request.get("main_only"):
            await asyncio.wait([main.exit_code])
        else:
            workload.send_signal(signal.SIGTERM, but=main.pid if main else 0)
            await self._until_empty()
        await stream.send_event("done")

    async def kill_all(self) -> None:
        self.table.workload.send_signal(signal.SIGKILL)
        await self._until_empty()

    async def _until_empty(self) -> None:
        while self.table.workload.is_populated():
            await asyncio.sleep(0.05)

    async def execute(self, request: Event, stream: Stream) -> None:
        """Run a command for as long as its caller stays."""
        process = self.table.start(request)
        inputs: asyncio.Queue[bytes | None] = asyncio.Queue(QUEUED_INPUT_MESSAGES)
        timed_out = False

        async def enforce_timeout(seconds: float) -> None:
            nonlocal timed_out
            await asyncio.sleep(seconds)
            timed_out = not process.exit_code.done()
            process.signal(signal.SIGKILL)

        async def feed() -> None:
            while (data := await inputs.get()) is not None:
                await process.write(data)
                if request.get("acknowledge_input"):
                    await stream.send_event("input_taken", bytes=len(data))
            await process.end_input()

        async def listen() -> None:
            while True:
                kind, payload = await stream.receive()
                if kind is Kind.INPUT:
                    await inputs.put(payload)
                elif (event := decode_event(payload))["event"] == "end_input":
                    await inputs.put(None)
                elif event["event"] == "signal":
                    process.signal(event["signal"])
                elif event["event"] == "resize":
                    process.resize(event)

        try:
            await stream.send_event("started", pid=process.pid)
            if not request.get("stdin"):
                await process.end_input()
            async with asyncio.TaskGroup() as group:
                helpers = [group.create_task(feed()), group.create_task(listen())]
                if request.get("timeout"):
                    helpers.append(group.create_task(enforce_timeout(request["timeout"])))
                exit_code = await process.relay_output(stream.send)
                for helper in helpers:
                    helper.cancel()
            await stream.send_event("exit", exit_code=exit_code, timed_out=timed_out, **_cause(process))
        finally:
            if not process.outlives_caller:
                # What was started from a terminal, such as tmux or a daemon, outlasts a lost connection.
                process.signal(signal.SIGKILL, to_descendants=not process.has_terminal)
            process.release()

    async def start_main(self, request: Event, stream: Stream) -> None:
        self._main = self.table.start(request, one_output=True)
        await self._main.end_input()
        await stream.send_event("done")

    async def follow_main(self, request: Event, stream: Stream) -> None:
        """Send the main command's output from where the last follower stopped, then its exit."""
        if self._main is None:
            raise StreamError("invalid", "The sandbox has no main command.")
        if (exit_code := await self._main.relay_output(stream.send)) is None:
            await stream.send_event("detached")
            return
        await stream.send_event("exit", exit_code=exit_code, **_cause(self._main))

    async def list_running(self, request: Event, stream: Stream) -> None:
        for process in list(self.table.running.values()):
            command = [word[:200] for word in process.command[:50]]
            main = process is self._main
            await stream.send_event("item", pid=process.pid, command=command, user=process.user, main=main)
        await stream.send_event("done")

    async def send_signal(self, request: Event, stream: Stream) -> None:
        if not (process := self.table.running.get(request["pid"])):
            raise StreamError("not_found", f"No command with process id {request['pid']} is running.")
        process.signal(request["signal"])
        await stream.send_event("done")


def _cause(process: Process) -> Event:
    return {"signal": process.killed_by, "out_of_memory": process.ran_out_of_memory}
