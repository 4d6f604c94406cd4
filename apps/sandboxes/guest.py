"""Calls into a running sandbox. What comes back was written by the guest, so it is checked and bounded."""

import asyncio
import codecs
import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, Field, SkipValidation, ValidationError, field_validator

from apps.common.errors import Refusal
from apps.nodes import gateway
from apps.sandboxes.models import Sandbox
from cubespec.streams import Event, Kind, Stream, StreamError, decode_event, garbled

MAX_ITEMS = 100_000
MAX_LISTING_BYTES = 32 << 20
OUTPUT_NAMES = {Kind.OUTPUT: "stdout", Kind.ERROR_OUTPUT: "stderr"}
STATUS_OF_CODE = {
    "invalid": 400,
    "command_not_found": 400,
    "cannot_execute": 400,
    "not_found": 404,
    "not_running": 409,
    "paused": 409,
    "busy": 429,
    "unavailable": 503,
    "no_answer": 504,
    "disk_full": 507,
}

Model = TypeVar("Model", bound=BaseModel)


class Started(BaseModel):
    event: Literal["started"]
    pid: int


class InputTaken(BaseModel):
    event: Literal["input_taken"]
    bytes: int


class Exit(BaseModel):
    event: Literal["exit"]
    exit_code: Annotated[int, Field(ge=0, le=255, description="128 plus the signal, if one ended it.")]
    timed_out: bool


class FileEntry(BaseModel):
    name: SkipValidation[str]  # pydantic would refuse a name that is not UTF-8.
    path: SkipValidation[str]
    type: Literal["file", "directory", "link", "other"]
    size: int
    mode: Annotated[str, Field(pattern=r"^[0-7]{4}$")]
    modified: Annotated[float, Field(allow_inf_nan=False, description="Seconds since the epoch.")]
    link_to: SkipValidation[str | None]

    @field_validator("name", "path", "link_to")
    @classmethod
    def _is_text(cls, value: object) -> object:
        if not isinstance(value, str | None):
            raise ValueError("not text")
        return value


class RunningCommand(BaseModel):
    pid: int
    command: list[str]
    user: str
    main: bool


def checked(model: type[Model], event: Event) -> Model:
    try:
        return model.model_validate(event)
    except ValidationError:
        raise garbled("a malformed answer") from None


def checked_exec_event(payload: bytes) -> Event:
    event = decode_event(payload)
    models: dict[str, type[BaseModel]] = {"started": Started, "input_taken": InputTaken}
    return checked(models.get(event["event"], Exit), event).model_dump()


@contextlib.contextmanager
def as_refusals() -> Iterator[None]:
    try:
        yield
    except StreamError as error:
        raise Refusal(error.message, code=error.code, status=STATUS_OF_CODE.get(error.code, 502)) from None


async def open_stream(sandbox: Sandbox, operation: str, **arguments: Any) -> Stream:
    assert sandbox.node
    return await gateway.open_stream(
        sandbox.node, sandbox.pk, sandbox.generation, {**arguments, "event": operation}
    )


async def begin(sandbox: Sandbox, operation: str, **arguments: Any) -> tuple[Stream, Event]:
    """Open a stream and wait for its first event, so that a refusal comes before any output."""
    stream = await open_stream(sandbox, operation, **arguments)
    try:
        return stream, await stream.receive_event()
    except BaseException:
        stream.close()
        raise


async def call(sandbox: Sandbox, operation: str, **arguments: Any) -> Event:
    stream, answer = await begin(sandbox, operation, **arguments)
    stream.close()
    return answer


async def collect(sandbox: Sandbox, operation: str, model: type[Model], **arguments: Any) -> list[Model]:
    items: list[Model] = []
    size = 0
    with contextlib.closing(await open_stream(sandbox, operation, **arguments)) as stream:
        while (event := decode_event(payload := (await stream.receive())[1]))["event"] == "item":
            items.append(checked(model, event))
            if len(items) > MAX_ITEMS or (size := size + len(payload)) > MAX_LISTING_BYTES:
                raise StreamError("invalid", f"A listing may hold at most {MAX_ITEMS} entries.")
    return items


async def output_until_done(stream: Stream) -> AsyncIterator[bytes]:
    """Raises if the stream breaks, so that a cut download never looks whole."""
    with contextlib.closing(stream):
        while (message := await stream.receive())[0] is not Kind.EVENT:
            yield message[1]
        decode_event(message[1])


async def upload(sandbox: Sandbox, chunks: AsyncIterator[bytes], **arguments: Any) -> FileEntry:
    stream, _ = await begin(sandbox, "write_file", **arguments)
    with contextlib.closing(stream):
        answer = asyncio.ensure_future(stream.receive_event("done"))
        try:
            with contextlib.suppress(StreamError):  # The answer says why.
                async for chunk in chunks:
                    if answer.done():
                        break
                    await stream.send_bytes(Kind.INPUT, chunk)
                await stream.send_event("end_input")
            return checked(FileEntry, await answer)
        finally:
            answer.cancel()


async def exec_events(stream: Stream, stdin: bytes) -> AsyncIterator[Event]:
    """A started command's output as text, and at last its exit."""

    async def feed() -> None:
        with contextlib.suppress(StreamError):
            await stream.send_bytes(Kind.INPUT, stdin)
            await stream.send_event("end_input")

    decoders = {kind: codecs.getincrementaldecoder("utf-8")("replace") for kind in OUTPUT_NAMES}
    feeding = asyncio.create_task(feed()) if stdin else None
    try:
        while (message := await stream.receive())[0] in OUTPUT_NAMES:
            if text := decoders[message[0]].decode(message[1]):
                yield {"event": OUTPUT_NAMES[message[0]], "data": text}
        for kind, decoder in decoders.items():
            if text := decoder.decode(b"", final=True):
                yield {"event": OUTPUT_NAMES[kind], "data": text}
        yield checked(Exit, decode_event(message[1])).model_dump()
    finally:
        stream.close()
        if feeding:
            feeding.cancel()
