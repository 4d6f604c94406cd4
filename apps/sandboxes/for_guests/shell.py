"""The console's shell. Each user has one in a sandbox, which stays when they leave, and keeps its output."""

import contextlib
import signal
from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel

from apps.sandboxes.for_guests import guest
from apps.sandboxes.models import Sandbox
from cubespec.fields import Input
from cubespec.requests import TerminalSize
from cubespec.streams import Event, Kind, Stream, StreamError, decode_event

COMMAND = ["sh", "-c", "command -v bash >/dev/null && exec bash -l; exec sh -l"]


class ShellRequest(Input):
    tty: TerminalSize
    # `return` never starts one, so that a shell which is gone is not silently swapped for another.
    mode: Literal["open", "return", "replace"] = "open"


class Attached(BaseModel):
    event: Literal["started"]
    pid: int
    replayed_bytes: guest.Amount | None = None  # An older agent replays nothing.


class Shell(Stream):
    """Its output, input and size each take their own way to the guest."""

    def __init__(self, sandbox: Sandbox, pid: int, output: Stream, typing: Stream | None) -> None:
        self._sandbox, self._pid, self._output, self._typing = sandbox, pid, output, typing

    async def send(self, kind: Kind, payload: bytes) -> None:
        if kind is Kind.EVENT:
            await guest.call(self._sandbox, "control_job", pid=self._pid, tty=decode_event(payload))
        elif self._typing:
            await self._typing.send(kind, payload)

    async def receive(self) -> tuple[Kind, bytes]:
        return await self._output.receive()

    def close(self) -> None:
        self._output.close()
        if self._typing:
            self._typing.close()


@contextlib.contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except StreamError as error:
        if error.code != "not_found":
            raise


async def _follow_or_start(sandbox: Sandbox, tag: str, request: ShellRequest) -> tuple[Stream, Event]:
    if request.mode == "replace":
        with _unless_gone():
            await guest.call(sandbox, "control_job", tag=tag, signal=signal.SIGKILL)
    else:
        with contextlib.nullcontext() if request.mode == "return" else _unless_gone():
            return await guest.start_operation(sandbox, "follow_job", tag=tag)
    options = {"env": {"TERM": "xterm-256color"}, "tty": request.tty.model_dump(), "is_shell": True}
    return await guest.start_operation(sandbox, "start_job", command=COMMAND, tag=tag, **options)


async def attach(sandbox: Sandbox, user_id: int, request: ShellRequest) -> tuple[Shell, Event]:
    output, started = await _follow_or_start(sandbox, f"console-{user_id}", request)
    with contextlib.ExitStack() as on_error:
        on_error.callback(output.close)
        attached, typing = guest.checked(Attached, started), None
        with _unless_gone():  # One that has ended still has its last output to show.
            await guest.call(sandbox, "control_job", pid=attached.pid, tty=request.tty.model_dump())
            typing, _ = await guest.start_operation(sandbox, "feed_job", pid=attached.pid)
        on_error.pop_all()
    return Shell(sandbox, attached.pid, output, typing), attached.model_dump()
