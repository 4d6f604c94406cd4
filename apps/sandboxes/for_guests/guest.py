"""Calls into a running sandbox. What comes back was written by the guest, so it is checked and bounded."""

import asyncio
import codecs
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Annotated, Any, Literal, TypeVar

from asgiref.sync import async_to_sync
from pydantic import BaseModel, Field, PlainValidator, ValidationError
from typing_extensions import TypedDict

from apps.common.database import release
from apps.common.errors import Unavailable, refusal_for
from apps.nodes import gateway
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import State
from cubespec.streams import Event, Kind, Stream, StreamError, decode_event, garbled

LAST_SECOND = 2**35
MAX_ITEMS = 100_000
MAX_LISTING_BYTES = 32 << 20
OUTPUT_NAMES = {Kind.OUTPUT: "stdout", Kind.ERROR_OUTPUT: "stderr"}

Amount = Annotated[int, Field(ge=0, lt=2**63)]
T = TypeVar("T")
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
    signal: Annotated[int, Field(ge=1, le=64)] | None = Field(default=None, description="If one ended it.")
    out_of_memory: bool = Field(default=False, description="Present if it was killed for that.")


FileType = Literal["file", "directory", "link", "other"]


def _text(value: object) -> object:
    if not isinstance(value, str):
        raise ValueError("not text")
    return value


# pydantic's own would refuse a name that is not UTF-8.
RawText = Annotated[str, PlainValidator(_text, json_schema_input_type=str)]


class LinkTarget(TypedDict):
    type: FileType
    path: RawText


class FileEntry(BaseModel):
    name: RawText
    path: RawText
    type: FileType
    size: int
    mode: Annotated[str, Field(pattern=r"^[0-7]{4}$")]
    modified: Annotated[float, Field(allow_inf_nan=False, description="Seconds since the epoch.")]
    owner: str
    group: str
    link_to: RawText | None
    target: LinkTarget | None = Field(description="Where a link leads in the end, unless it is broken.")
    attributes: dict[RawText, str] = Field(description="Its extended attributes under `user.`.")


class RunningCommand(BaseModel):
    pid: int
    command: list[str]
    user: str
    main: bool


class Period(BaseModel):
    start: int = Field(default=0, description="In seconds since the epoch.")
    end: int = LAST_SECOND


class Sample(BaseModel):
    at: Annotated[int, Field(ge=0, le=LAST_SECOND)]
    cpus: Amount
    cpu_percent: float = Field(allow_inf_nan=False, description="Of all its CPUs.")
    memory_total: Amount
    memory_used: Amount
    memory_cached: Amount
    disk_total: Amount
    disk_used: Amount


def checked(model: type[Model], event: Event) -> Model:
    try:
        return model.model_validate(event)
    except ValidationError:
        raise garbled("a malformed answer") from None


def checked_exec_event(payload: bytes) -> Event:
    event = decode_event(payload)
    models: dict[str, type[BaseModel]] = {"started": Started, "input_taken": InputTaken}
    return checked(models.get(event["event"], Exit), event).model_dump(exclude_defaults=True)


@contextlib.contextmanager
def as_refusals() -> Iterator[None]:
    try:
        yield
    except StreamError as error:
        raise refusal_for(error) from None


def from_view(function: Callable[..., Awaitable[T]], *args: Any, **kwargs: Any) -> T:
    """Run one of the coroutines here in a thread that may wait. A view returns `rest.after` instead."""
    release()  # A stream may last for hours, and needs no database.
    with as_refusals():
        return async_to_sync(function)(*args, **kwargs)


async def send_request(sandbox: Sandbox, operation: str, **arguments: Any) -> Stream:
    assert sandbox.node
    return await gateway.open_stream(
        sandbox.node, sandbox.pk, sandbox.generation, {**arguments, "event": operation}
    )


async def start_operation(sandbox: Sandbox, operation: str, **arguments: Any) -> tuple[Stream, Event]:
    """Open a stream and wait for its first event, so that a refusal comes before any output."""
    stream = await send_request(sandbox, operation, **arguments)
    try:
        return stream, await stream.receive_event()
    except BaseException:
        stream.close()
        raise


async def call(sandbox: Sandbox, operation: str, **arguments: Any) -> Event:
    stream, answer = await start_operation(sandbox, operation, **arguments)
    stream.close()
    return answer


async def until_network_changed(sandbox: Sandbox) -> None:
    """One that is on no node gets its policy before it runs again."""
    if sandbox.state not in (State.STARTING, State.RUNNING, State.PAUSING):
        return
    try:
        if (await call(sandbox, "settle")).get("network_changes", 0) >= sandbox.network_changes:
            return
    except StreamError as error:
        if error.code == "not_running":
            return
    raise Unavailable(
        f"The policy is stored, but {sandbox.node} does not enforce it yet. It will when it can."
    )


async def collect(sandbox: Sandbox, operation: str, model: type[Model], **arguments: Any) -> list[Model]:
    items: list[Model] = []
    size = 0
    with contextlib.closing(await send_request(sandbox, operation, **arguments)) as stream:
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


async def feed(stream: Stream, chunks: AsyncIterator[bytes]) -> Event:
    """Send all input, and return the answer, which may come early to refuse it."""
    with contextlib.closing(stream):
        answer = asyncio.ensure_future(stream.receive_event("done"))
        try:
            with contextlib.suppress(StreamError):  # The answer says why.
                async for chunk in chunks:
                    if answer.done():
                        break
                    await stream.send_bytes(Kind.INPUT, chunk)
                await stream.send_event("end_input")
            return await answer
        finally:
            answer.cancel()


async def upload(sandbox: Sandbox, chunks: AsyncIterator[bytes], **arguments: Any) -> FileEntry:
    stream, _ = await start_operation(sandbox, "write_file", **arguments)
    return checked(FileEntry, await feed(stream, chunks))


async def exec_events(stream: Stream, stdin: bytes) -> AsyncIterator[Event]:
    """A started command's output as text, and at last its exit."""

    async def send_input() -> None:
        with contextlib.suppress(StreamError):
            await stream.send_bytes(Kind.INPUT, stdin)
            await stream.send_event("end_input")

    decoders = {kind: codecs.getincrementaldecoder("utf-8")("replace") for kind in OUTPUT_NAMES}
    feeding = asyncio.create_task(send_input()) if stdin else None
    try:
        while (message := await stream.receive())[0] in OUTPUT_NAMES:
            if text := decoders[message[0]].decode(message[1]):
                yield {"event": OUTPUT_NAMES[message[0]], "data": text}
        for kind, decoder in decoders.items():
            if text := decoder.decode(b"", final=True):
                yield {"event": OUTPUT_NAMES[kind], "data": text}
        yield checked(Exit, decode_event(message[1])).model_dump(exclude_defaults=True)
    finally:
        stream.close()
        if feeding:
            feeding.cancel()
