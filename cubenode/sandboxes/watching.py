"""Waits for a running sandbox to end by itself, and meanwhile keeps its main command's log."""

import asyncio
import contextlib
from typing import Any

from cubenode.guest.mux import MESSAGE_COST
from cubenode.logs import Log
from cubenode.vm.channel import Channel
from cubenode.vm.machine import Machine
from cubespec.messages import Outcome
from cubespec.reasons import Reason
from cubespec.signals import cause_of_death
from cubespec.streams import Kind, StreamError, decode_event

LOG_BYTES_A_SECOND = 8 << 20
DETACH_SECONDS = 20

Ending = dict[str, Any]  # The fields of a report.


async def until_it_ends(machine: Machine, main_log: Log | None) -> Ending | None:
    """None means that the agent has let go of the log, as it does when asked before a pause."""
    what = "The VM stopped by itself."
    try:
        if main_log:
            return await _follow_main(machine.channel, main_log)
        await asyncio.wait([machine.channel.closed])
    except StreamError as error:
        what = what if error.code == "disconnected" else error.message
    return {
        "outcome": Outcome.LOST,
        "reason": Reason.VM_STOPPED,
        "message": await machine.describe_failure(what),
    }


async def _follow_main(channel: Channel, main_log: Log) -> Ending | None:
    unpaced = 0
    with contextlib.closing(await channel.open({"event": "follow_main"}, own=True)) as stream:
        while (message := await stream.receive())[0] is not Kind.EVENT:
            with contextlib.suppress(OSError):  # A full disk on the node costs log lines, not the sandbox.
                main_log.append(message[1])
            if (unpaced := unpaced + len(message[1]) + MESSAGE_COST) > LOG_BYTES_A_SECOND // 10:
                unpaced = 0
                await asyncio.sleep(0.1)
    if (event := decode_event(message[1]))["event"] == "detached":
        return None
    status = event.get("exit_code")
    if type(status) is not int or not 0 <= status <= 255:
        raise StreamError("garbled", "The sandbox sent an exit status that is not one.")
    reason = Reason.OOM_KILLED if event.get("out_of_memory") else Reason.ERROR if status else Reason.COMPLETED
    number = status - 128 if event.get("signal") and status > 128 else None
    cause = cause_of_death(number, out_of_memory=reason == Reason.OOM_KILLED)
    text = f"The main command exited with status {status}{f': {cause}' if cause else ''}."
    return {"outcome": Outcome.EXITED, "reason": reason, "message": text, "exit_code": status}


async def detach(
    machine: Machine, watch: "asyncio.Task[Ending | None]", *, keeps_streams: bool, has_log: bool
) -> None:
    """Have the agent freeze the workload, and wait until the main command's log is complete."""
    with contextlib.suppress(StreamError, TimeoutError):  # A frozen guest is saved all the same.
        async with asyncio.timeout(DETACH_SECONDS):
            if not watch.done():
                await machine.channel.call("detach", sync=True, keeps_streams=keeps_streams)
            if has_log:
                await asyncio.wait([watch])


async def ended(watch: "asyncio.Task[Ending | None]") -> None:
    await asyncio.wait([watch])
    if watch.result() is None:  # The guest let go of its log unasked, which then waits for a pause.
        await asyncio.Event().wait()
