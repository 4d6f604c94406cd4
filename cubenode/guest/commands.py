"""The agent's operations on commands."""

import asyncio
import contextlib
import os
import signal

from cubenode.guest.boot import WORKLOAD_CGROUP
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
        """Send SIGTERM to every process of the workload, and answer when none is left."""
        processes = WORKLOAD_CGROUP / "cgroup.procs"
        for pid in processes.read_text().split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGTERM)
        while processes.read_text():
            await asyncio.sleep(0.1)
        await stream.send_event("done")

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
            await stream.send_event("exit", exit_code=exit_code, timed_out=timed_out)
        finally:
            if not process.outlives_caller:
                process.signal(signal.SIGKILL)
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
        out_of_memory = exit_code == 128 + signal.SIGKILL and _killed_for_memory()
        await stream.send_event("exit", exit_code=exit_code, out_of_memory=out_of_memory)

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


def _killed_for_memory() -> bool:
    counts = dict(line.split() for line in (WORKLOAD_CGROUP / "memory.events").read_text().splitlines())
    return counts["oom_kill"] != "0"
