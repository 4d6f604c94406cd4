"""The agent's operations on commands."""

import asyncio
import contextlib
import functools
import os
import signal

from cubenode.guest.execution import QUEUED_INPUT_MESSAGES as QUEUED_INPUT_MESSAGES
from cubenode.guest.execution import Execution, cause_of
from cubenode.guest.mux import MuxStream
from cubenode.guest.processes import Defaults, Process, ProcessTable
from cubespec.streams import Event, Stream, StreamError


class Commands:
    def __init__(self, defaults: Defaults) -> None:
        self.table = ProcessTable(defaults)
        self._main: Process | None = None
        self._executions: dict[int, Execution] = {}

    def detach(self, *, keeps_streams: bool = False) -> None:
        """Commands will outlive their callers, and the main command's log stops cleanly."""
        for execution in self._executions.values():
            execution.process.outlives_caller = execution.process.may_outlive_caller
            execution.output.hold(execution.process.outlives_caller and not keeps_streams)
        if self._main:
            self._main.hold_output(True)

    def attach(self) -> None:
        for execution in self._executions.values():
            execution.carry_on()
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

    async def execute(self, request: Event, stream: MuxStream) -> None:
        """Run a command for as long as its caller stays."""
        process = self.table.start(request)
        forget = functools.partial(self._executions.pop, process.pid, None)
        self._executions[process.pid] = execution = Execution(process, request, forget)
        await execution.attend(stream)

    async def follow_execution(self, request: Event, stream: MuxStream) -> None:
        if not (execution := self._executions.get(request["pid"])) or execution.output.followers:
            raise StreamError("not_found", "The command no longer waits for its caller.")
        await execution.attend(stream)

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
        await stream.send_event("exit", exit_code=exit_code, **cause_of(self._main))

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
