"""The service `process.Process`. Its commands are the agent's jobs, which outlive their callers."""

import base64
import signal
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Annotated, Any, Literal, Self

from pydantic import Base64UrlBytes, BaseModel, Field, model_validator

from apps.common.errors import Refusal, parse
from apps.e2b.describing import Json
from apps.e2b.envd import connect
from apps.e2b.envd.call import Call
from apps.e2b.wire import Wire
from apps.sandboxes.for_guests import availability, guest
from cubespec.fields import Env, Text
from cubespec.streams import Event, Kind, Stream

SHELLS = {"/bin/bash": "/bin/sh"}  # The SDK names bash, which not every image has.

Count = Annotated[int, Field(ge=0, le=10_000)]


class Selector(Wire):
    pid: Annotated[int, Field(ge=1)] | None = None
    tag: str | None = None

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if not (self.pid or self.tag):
            raise ValueError("give a pid or a tag")
        return self


class Size(Wire):
    rows: Count = 0
    columns: Count = Field(default=0, alias="cols")


class Terminal(Wire):
    size: Size = Size()


class Config(Wire):
    cmd: Annotated[Text, Field(min_length=1)]
    args: list[Text] = []
    envs: Env = {}
    cwd: Text | None = None


class Start(Wire):
    process: Config
    pty: Terminal | None = None
    tag: str | None = None
    stdin: bool = True


class About(Wire):
    process: Selector


class Update(About):
    pty: Terminal | None = None


class Signal(About):
    signal: Literal["SIGNAL_SIGTERM", "SIGNAL_SIGKILL"] | Annotated[int, Field(ge=1, le=64)]


class Input(Wire):
    stdin: Base64UrlBytes = b""
    pty: Base64UrlBytes = b""


class HasInput(Wire):
    input: Input = Input()


class SendInput(About, HasInput):
    pass


class InputEvent(Wire):
    start: About | None = None
    data: HasInput = HasInput()
    keepalive: Wire | None = None


class Started(BaseModel):
    pid: Annotated[int, Field(ge=1, lt=2**32)]
    terminal: bool


class Job(BaseModel):
    pid: Annotated[int, Field(ge=1, lt=2**32)]
    command: Annotated[list[str], Field(min_length=1)]
    env: dict[str, str]
    workdir: str | None
    tag: str | None


def _end(event: Event) -> Json:
    ending = guest.checked(guest.Exit, event)
    if ending.timed_out:
        raise Refusal("The command was killed at the end of its timeout.", status=504)
    if ending.signal:
        status = f"signal: {(signal.strsignal(ending.signal) or str(ending.signal)).lower()}"
        return {"exitCode": -1, "exited": False, "status": status, "error": status}
    status = f"exit status {ending.exit_code}"
    return {"exitCode": ending.exit_code, "exited": True, "status": status} | (
        {"error": status} if ending.exit_code else {}
    )


async def _events(call: Call, stream: Stream, first: Event) -> AsyncGenerator[Json]:
    started = guest.checked(Started, first)
    yield {"event": {"start": {"pid": started.pid}}}
    async for kind, payload in availability.follow(call.sandbox_id, stream, "follow_job", pid=started.pid):
        if kind is Kind.EVENT:
            yield {"event": {"end": _end(payload)}}
        else:
            name = "pty" if started.terminal else guest.OUTPUT_NAMES.get(kind, "stdout")
            yield {"event": {"data": {name: base64.b64encode(payload).decode()}}}


async def start(call: Call, request: Start) -> AsyncGenerator[Json]:
    config = request.process
    begun = await call.start_when_running(
        "start_job",
        audited={"program": config.cmd[:200]},
        command=[config.cmd, *config.args],
        or_program=SHELLS.get(config.cmd),
        env=config.envs,
        workdir=config.cwd,
        tty=request.pty and request.pty.size.model_dump(),
        tag=request.tag,
        stdin=request.stdin,
        timeout=call.timeout,
    )
    async for event in _events(call, *begun):
        yield event


async def reconnect(call: Call, request: About) -> AsyncGenerator[Json]:
    async for event in _events(
        call, *await call.start_when_running("follow_job", **request.process.model_dump())
    ):
        yield event


async def list_jobs(call: Call, _: Wire) -> Json:
    return {
        "processes": [
            {
                "pid": it.pid,
                "tag": it.tag,
                "config": {"cmd": it.command[0], "args": it.command[1:], "envs": it.env, "cwd": it.workdir},
            }
            for it in await call.collect("list_jobs", Job)
        ]
    }


async def update(call: Call, request: Update) -> Json:
    await call.answer_to(
        "control_job", **request.process.model_dump(), tty=request.pty and request.pty.size.model_dump()
    )
    return {}


async def send_signal(call: Call, request: Signal) -> Json:
    number = (
        request.signal
        if isinstance(request.signal, int)
        else signal.Signals[request.signal.removeprefix("SIGNAL_")]
    )
    await call.answer_to("control_job", **request.process.model_dump(), signal=number)
    return {}


async def _feed(call: Call, about: About, *pieces: bytes, close: bool = False) -> Json:
    async def chunks() -> AsyncIterator[bytes]:
        for piece in pieces:
            yield piece

    await guest.feed(
        (await call.start_when_running("feed_job", **about.process.model_dump(), close=close))[0], chunks()
    )
    return {}


async def stream_input(call: Call, messages: AsyncIterator[Any]) -> Json:
    if not (about := parse(InputEvent, await anext(messages, None)).start):
        raise Refusal("The first message must name the command.")
    async for message in messages:
        if data := (given := parse(InputEvent, message).data.input).stdin + given.pty:
            await _feed(call, about, data)
    return {}


KEEPALIVE: Json = {"event": {"keepalive": {}}}
METHODS = {
    "Start": connect.streaming(Start, start, KEEPALIVE),
    "Connect": connect.streaming(About, reconnect, KEEPALIVE),
    "List": connect.unary(Wire, list_jobs),
    "Update": connect.unary(Update, update),
    "SendSignal": connect.unary(Signal, send_signal),
    "SendInput": connect.unary(SendInput, lambda call, it: _feed(call, it, it.input.stdin, it.input.pty)),
    "CloseStdin": connect.unary(About, lambda call, it: _feed(call, it, close=True)),
    "StreamInput": connect.from_a_stream(stream_input),
}
