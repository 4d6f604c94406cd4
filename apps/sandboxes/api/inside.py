"""The routes that reach into a sandbox: commands, files and logs."""

import json
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Annotated, Any, Literal
from urllib.parse import unquote

from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from pydantic import BaseModel, Field
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.common.bodies import Upload
from apps.common.errors import Conflict, Invalid, Missing
from apps.common.later import Later
from apps.common.rest import after, body, query
from apps.kinds.api import routed
from apps.sandboxes.actions.requests import enter_sandbox, open_outputs
from apps.sandboxes.api import stored
from apps.sandboxes.api.base import SandboxRoutes, documented
from apps.sandboxes.api.stored import BYTES as BYTES
from apps.sandboxes.api.stored import TEXT as TEXT
from apps.sandboxes.api.stored import streamed as streamed
from apps.sandboxes.for_guests import execution, guest
from apps.sandboxes.for_guests.availability import when_awake
from apps.sandboxes.for_guests.guest import FileEntry, Period, RunningCommand, Sample
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import FINISHED, State
from cubespec.fields import Line, Text
from cubespec.requests import BatchExecution, Signal
from cubespec.streams import Event, StreamError
from cubespec.version import FIRST_RELEASE

MAX_COLLECTED_OUTPUT = 4 << 20

EscapedLine = Annotated[Text, Field(min_length=1, max_length=3 * 4096)]


class ExecResult(BaseModel):
    exit_code: int
    timed_out: bool
    signal: int | None = Field(default=None, description="Present if a signal ended it.")
    out_of_memory: bool = Field(default=False, description="Present if it was killed for that.")
    stdout: str
    stderr: str
    truncated: bool = Field(description="Output beyond 4 Mi characters was dropped. Stream it to get all.")


class PathQuery(BaseModel):
    path: EscapedLine = Field(
        description="Absolute, or relative to the working folder. `~` is the user's home."
    )
    user: Line | None = Field(default=None, description="Who owns what is created.")
    escaped: bool = Field(
        default=False,
        description="Paths are percent-encoded once more, which carries names that are not UTF-8.",
    )

    def arguments(self) -> dict[str, Any]:
        """As the guest takes them."""
        given = self.model_dump(exclude_none=True, exclude={"escaped"})
        for name in given.keys() & {"path", "link_to"} if self.escaped else ():
            given[name] = unquote(given[name], errors="surrogateescape")
            if "\0" in given[name]:
                raise Invalid({name: "must not hold a NUL character"})
        return given | ({"mode": int(given["mode"], 8)} if "mode" in given else {})


class NewEntryQuery(PathQuery):
    mode: Annotated[str, Field(pattern=r"^[0-7]{3,4}$")] | None = Field(
        default=None, description="In octal. A folder that exists keeps its own."
    )
    modified: Annotated[float, Field(ge=-guest.LAST_SECOND, le=guest.LAST_SECOND)] | None = Field(
        default=None, description="In seconds since the epoch. By default, now."
    )


class UploadQuery(NewEntryQuery):
    link_to: EscapedLine | None = Field(
        default=None, description="Make a symbolic link to this, and ignore the body."
    )


class LogQuery(BaseModel):
    source: Literal["main", "previous", "console"] = Field(
        default="main",
        description="The main command, its run before the last restart, or the serial console.",
    )
    follow: bool = False
    tail: Annotated[int, Field(ge=0, le=1_000_000)] | None = Field(
        default=None, description="Last lines only."
    )


class Listing(BaseModel):
    results: list[FileEntry]


class FolderResult(BaseModel):
    failed: int = Field(description="How many entries could not be written.")
    failures: list[guest.RawText] = Field(description="The first 100 of them, each with the reason.")


class Samples(BaseModel):
    results: list[Sample]


class RunningCommands(BaseModel):
    results: list[RunningCommand]


async def _json_lines(started: Event, events: AsyncIterator[Event]) -> AsyncIterator[bytes]:
    def line(event: Event) -> bytes:
        return json.dumps(event).encode() + b"\n"

    try:
        yield line(guest.checked(guest.Started, started).model_dump())
        async for event in events:
            yield line(event)
    except StreamError as error:
        yield line(error.as_event())


async def _run_to_its_end(sandbox: Sandbox, arguments: Event, stdin: bytes) -> ExecResult:
    stream = await execution.start(sandbox, **arguments)
    output: dict[str, list[str]] = {"stdout": [], "stderr": []}
    room = dict.fromkeys(output, MAX_COLLECTED_OUTPUT)
    async for event in guest.exec_events(stream, stdin):
        if (name := event["event"]) in output:
            if room[name] > 0:
                output[name].append(event["data"][: room[name]])
            room[name] -= len(event["data"])
    texts = {name: "".join(pieces) for name, pieces in output.items()}
    return ExecResult.model_validate({**event, **texts, "truncated": min(room.values()) < 0})


def _upload(
    sandbox: Sandbox, operation: str, request: Request, answer: type[BaseModel], **arguments: Any
) -> Later:
    async def send(chunks: AsyncIterator[bytes]) -> BaseModel:
        stream, _ = await when_awake(sandbox, guest.start_operation, operation, **arguments)
        return guest.checked(answer, await guest.feed(stream, chunks))

    return after(partial(send, Upload.of(request).chunks()), lambda it: Response(vars(it)))


def _previous_source(sandbox: Sandbox) -> str:
    assert sandbox.node
    if sandbox.state == State.RESTARTING:  # The run that ended is still the present one on its node.
        return "main"
    if not sandbox.restarts:
        raise Missing(f"Sandbox {sandbox.name} has not restarted, so it has no previous log.")
    if sandbox.node.software_version == FIRST_RELEASE:
        raise Missing(f"Node {sandbox.node} keeps no previous logs until it is upgraded.")
    return "previous"


def _done(sandbox: Sandbox, operation: str, **arguments: Any) -> Later:
    return after(
        partial(when_awake, sandbox, guest.call, operation, **arguments), lambda _: Response(status=204)
    )


def _entry(sandbox: Sandbox, operation: str, **arguments: Any) -> Later:
    return after(
        partial(when_awake, sandbox, guest.call, operation, **arguments),
        lambda event: Response(vars(guest.checked(FileEntry, event))),
    )


def _listing(sandbox: Sandbox, operation: str, **arguments: Any) -> Later:
    return after(
        partial(when_awake, sandbox, guest.collect, operation, FileEntry, **arguments),
        lambda entries: Response({"results": [vars(entry) for entry in entries]}),
    )


def _output(content_type: str, sandbox: Sandbox, operation: str, **arguments: Any) -> Later:
    start = (
        partial(guest.start_operation, sandbox)
        if operation == "logs"
        else partial(when_awake, sandbox, guest.start_operation)
    )
    return after(
        partial(start, operation, **arguments),
        lambda begun: streamed(guest.output_until_done(begun[0]), content_type),
    )


@routed(name="sandbox-inside")
class SandboxInsideViewSet(SandboxRoutes):
    queryset = Sandbox.objects.none()

    def _enter(self, verb: str, **details: object) -> Sandbox:
        sandbox = self.sandbox()
        enter_sandbox(self.actor, sandbox, verb, **details)
        return sandbox

    def _read(self, verb: str, operation: str, answer: Callable[..., Later]) -> Later:
        """Of a sandbox that has finished, only its outputs can be read."""
        where, sandbox = query(PathQuery, self.request), self.sandbox()
        if sandbox.state in FINISHED:
            open_outputs(self.actor, sandbox, verb, path=where.path)
            return stored.from_outputs(sandbox, operation, where.arguments()["path"])
        enter_sandbox(self.actor, sandbox, verb, path=where.path)
        return answer(sandbox, operation, **where.arguments())

    @documented(request=BatchExecution, responses=ExecResult)
    @action(["POST"], detail=True, url_path="exec")
    def execute(self, request: Request, id: str) -> HttpResponse:
        """Run a command. The same path is a websocket, for binary data, live input and terminals."""
        asked = body(BatchExecution, request)
        sandbox = self._enter("exec", program=asked.command[0][:200])
        arguments = asked.model_dump(exclude={"stream"}) | {"stdin": bool(asked.stdin)}
        stdin = asked.stdin.encode()
        if not asked.stream:
            return after(
                partial(_run_to_its_end, sandbox, arguments, stdin),
                lambda result: Response(result.model_dump(exclude_defaults=True)),
            )
        return after(
            partial(execution.start, sandbox, **arguments),
            lambda it: streamed(
                _json_lines(it.started.model_dump(), guest.exec_events(it, stdin)), "application/x-ndjson"
            ),
        )

    @documented(responses=RunningCommands)
    @action(["GET"], detail=True)
    def processes(self, request: Request, id: str) -> HttpResponse:
        """List the commands that were started through the API and still run."""
        return after(
            partial(
                when_awake, self._enter("list_processes"), guest.collect, "list_processes", RunningCommand
            ),
            lambda running: Response(RunningCommands(results=running).model_dump()),
        )

    @documented(request=Signal, responses={204: None})
    @action(["POST"], detail=True, url_path=r"processes/(?P<pid>[0-9]{1,9})/signal")
    def signal(self, request: Request, id: str, pid: str) -> HttpResponse:
        """Signal a command and its children."""
        details = {"pid": int(pid), "signal": body(Signal, request).signal}
        return _done(self._enter("signal", **details), "signal", **details)

    @documented(PathQuery, responses={(200, BYTES): OpenApiTypes.BINARY})
    @action(["GET"], detail=True)
    def files(self, request: Request, id: str) -> HttpResponse:
        """Download a file."""
        return self._read("download", "read_file", partial(_output, BYTES))

    @documented(UploadQuery, request={BYTES: OpenApiTypes.BINARY}, responses=FileEntry)
    @files.mapping.put
    def upload(self, request: Request, id: str) -> HttpResponse:
        """Upload a file of any size, making the folders above it. It appears whole or not at all."""
        where = query(UploadQuery, request)
        sandbox = self._enter("upload", path=where.path)
        arguments = where.arguments()
        if where.link_to:
            return _entry(sandbox, "link", **arguments)
        return _upload(sandbox, "write_file", request, FileEntry, **arguments)

    @documented(PathQuery, responses={(200, BYTES): OpenApiTypes.BINARY})
    @action(["GET"], detail=True)
    def folder(self, request: Request, id: str) -> HttpResponse:
        """Download a folder with all that is in it, as the records that the manual's API page describes."""
        return self._read("download", "read_folder", partial(_output, BYTES))

    @documented(PathQuery, request={BYTES: OpenApiTypes.BINARY}, responses=FolderResult)
    @folder.mapping.put
    def upload_folder(self, request: Request, id: str) -> HttpResponse:
        """Upload a folder as records. An entry that cannot be written is named, and the others are."""
        where = query(PathQuery, request)
        sandbox = self._enter("upload", path=where.path)
        return _upload(sandbox, "write_folder", request, FolderResult, **where.arguments())

    @documented(PathQuery, responses={204: None})
    @files.mapping.delete
    def remove(self, request: Request, id: str) -> HttpResponse:
        """Delete a file, or a folder with all that is in it."""
        where = query(PathQuery, request)
        return _done(self._enter("remove_file", path=where.path), "remove", **where.arguments())

    @documented(PathQuery, responses=FileEntry)
    @action(["GET"], detail=True)
    def stat(self, request: Request, id: str) -> HttpResponse:
        """Describe a file or folder, following links."""
        return self._read("stat", "stat", _entry)

    @documented(PathQuery, responses=Listing)
    @action(["GET"], detail=True)
    def directory(self, request: Request, id: str) -> HttpResponse:
        """List a folder."""
        return self._read("list_directory", "list_directory", _listing)

    @documented(NewEntryQuery, request=None, responses=FileEntry)
    @directory.mapping.put
    def make_directory(self, request: Request, id: str) -> HttpResponse:
        """Make a folder, and those above it."""
        where = query(NewEntryQuery, request)
        return _entry(self._enter("make_directory", path=where.path), "make_directory", **where.arguments())

    @documented(LogQuery, responses={(200, "text/plain"): OpenApiTypes.STR})
    @action(["GET"], detail=True)
    def logs(self, request: Request, id: str) -> HttpResponse:
        """Read the newest 4 to 8 MiB of a sandbox's log. Logs stay until the sandbox is deleted."""
        options, sandbox = query(LogQuery, request), self.sandbox()
        if stored.has_log(sandbox, options.source):
            if sandbox.is_uploading:
                return after(partial(stored.until_uploaded, sandbox), lambda _: self.logs(request, id))
            return stored.log(sandbox, options.source, options.tail)
        if sandbox.node is None:
            message = f"Sandbox {sandbox.name} is {sandbox.state} and on no node, so it has no log to read."
            raise Conflict(f"{message} {sandbox.message}".strip(), code="not_running")
        arguments = options.model_dump()
        if options.source == "previous":
            arguments["source"] = _previous_source(sandbox)
        return _output(TEXT, sandbox, "logs", **arguments)

    @documented(Period, responses=Samples)
    @action(["GET"], detail=True)
    def metrics(self, request: Request, id: str) -> HttpResponse:
        """List a sandbox's CPU, memory and disk use, for every 5 s of its last hour.

        One that does not run has none.
        """
        period, sandbox = query(Period, request), self.sandbox()
        if sandbox.state != State.RUNNING:
            return Response({"results": []})
        return after(
            partial(guest.collect, sandbox, "metrics", Sample, **period.model_dump()),
            lambda samples: Response(Samples(results=samples).model_dump()),
        )
