"""Commands that outlive their callers. Any number may follow one, and come back to it after a pause."""

import asyncio
import os
import signal

from cubenode.guest.backlog import Backlog
from cubenode.guest.mux import MuxStream
from cubenode.guest.processes import Process, ProcessTable
from cubespec.streams import Event, Kind, Stream, StreamError

MAX_RUNNING = 1024
UNCOLLECTED_KEPT = 16


class Job:
    def __init__(self, process: Process, request: Event) -> None:
        self.process = process
        self.output = Backlog(replays=process.is_shell)
        self.tag: str | None = request.get("tag")
        self.env, self.workdir = request.get("env", {}), request.get("workdir")
        self.input_turn = asyncio.Lock()
        self.task = asyncio.create_task(self._run(request.get("timeout")))

    async def _run(self, timeout: float | None) -> None:
        loop, process = asyncio.get_running_loop(), self.process
        timer = loop.call_later(timeout, process.signal, signal.SIGKILL) if timeout else None
        try:
            exit_code = await process.relay_output(self.output.add)
        finally:
            process.release()
            if timer:
                timer.cancel()
        timed_out = bool(timer and process.killed_by and timer.when() <= loop.time())
        self.output.end(
            {"event": "exit", "exit_code": exit_code, "signal": process.killed_by, "timed_out": timed_out}
        )


class Jobs:
    def __init__(self, table: ProcessTable) -> None:
        self._table = table
        self._jobs: dict[int, Job] = {}

    def hold(self, held: bool) -> None:
        for job in self._jobs.values():
            job.output.hold(held)

    def _find(self, request: Event, *, ended_too: bool = False) -> Job:
        for pid, job in reversed(self._jobs.items()):
            there = not job.process.exit_code.done() or (ended_too and not job.output.collected)
            if there and (pid == request["pid"] if request.get("pid") else job.tag == request["tag"]):
                return job
        raise StreamError("not_found", f"No command {request.get('pid') or request['tag']} is running.")

    def _forget_ended(self) -> None:
        ended = [pid for pid, job in self._jobs.items() if job.output.ending]
        kept = [pid for pid in ended if not self._jobs[pid].output.collected][-UNCOLLECTED_KEPT:]
        for pid in set(ended) - set(kept):
            del self._jobs[pid]

    async def start(self, request: Event, stream: MuxStream) -> None:
        self._forget_ended()
        if len(self._jobs) >= MAX_RUNNING:
            raise StreamError("busy", f"A sandbox runs at most {MAX_RUNNING} commands at once.")
        if (stand_in := request.get("or_program")) and not os.path.exists(request["command"][0]):
            request["command"][0] = stand_in
        process = self._table.start(request)
        if not (request.get("stdin") or request.get("tty")):
            await process.end_input()
        self._jobs.pop(process.pid, None)
        self._jobs[process.pid] = job = Job(process, request)
        await stream.send_event("started", pid=process.pid, terminal=process.has_terminal)
        await job.output.follow(stream)

    async def follow(self, request: Event, stream: MuxStream) -> None:
        job = self._find(request, ended_too=True)
        facts = {"terminal": job.process.has_terminal, "replayed_bytes": job.output.replayed_bytes}
        await stream.send_event("started", pid=job.process.pid, **facts)
        await job.output.follow(stream)

    async def feed(self, request: Event, stream: Stream) -> None:
        """Pass on input until `end_input`. With `close`, the command then reads its end."""
        job = self._find(request)
        if not job.process.takes_input:
            raise StreamError("invalid", "The command's input is closed, or was not asked for.")
        await stream.send_event("opened")
        while (message := await stream.receive())[0] is Kind.INPUT:
            async with job.input_turn:
                await job.process.write(message[1])
        if request.get("close"):
            async with job.input_turn:
                await job.process.end_input()
        await stream.send_event("done")

    async def control(self, request: Event, stream: Stream) -> None:
        process = self._find(request).process
        if size := request.get("tty"):
            process.resize(size)
        if number := request.get("signal"):
            process.signal(number)
        if number == signal.SIGKILL:  # Whoever is told that it was killed should find it gone.
            await asyncio.wait([process.exit_code], timeout=2)
        await stream.send_event("done")

    async def list_running(self, request: Event, stream: Stream) -> None:
        for pid, job in list(self._jobs.items()):
            if not job.process.exit_code.done():
                facts = {
                    "command": job.process.command,
                    "env": job.env,
                    "workdir": job.workdir,
                    "tag": job.tag,
                }
                await stream.send_event("item", pid=pid, **facts)
        await stream.send_event("done")
