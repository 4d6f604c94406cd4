"""The routes that reach into a sandbox: commands, files and logs."""

import json
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal
from urllib.parse import unquote

from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from pydantic import BaseModel, Field
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.common.bodies import Upload
from apps.common.errors import Conflict, Invalid, Missing
from apps.common.rest import body, query
from apps.kinds.api import routed
from apps.sandboxes.actions.requests import enter_sandbox
from apps.sandboxes.api.base import SandboxRoutes, documented
from apps.sandboxes.for_guests import guest
from apps.sandboxes.for_guests.guest import FileEntry, Period, RunningCommand, Sample, from_view
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import State
from cubespec.requests import BatchExecution, Line, Signal, Text
from cubespec.streams import Event, StreamError
from cubespec.version import FIRST_RELEASE

MAX_COLLECTED_OUTPUT = 4 << 20
BYTES = "application/octet-stream"
TEXT = "text/plain; charset=utf-8"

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


class Samples(BaseModel):
    results: list[Sample]


class RunningCommands(BaseModel):
    results: list[RunningCommand]


def streamed(chunks: AsyncIterator[bytes], content_type: str) -> StreamingHttpResponse:
    """A guest's content must never become a page on the console's origin."""
    headers = {"Content-Security-Policy": "sandbox", "Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    if content_type == BYTES:
        headers["Content-Disposition"] = "attachment"
    return StreamingHttpResponse(chunks, content_type=content_type, headers=headers)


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
    stream, _ = await guest.start_operation(sandbox, "exec", **arguments)
    output: dict[str, list[str]] = {"stdout": [], "stderr": []}
    room = dict.fromkeys(output, MAX_COLLECTED_OUTPUT)
    async for event in guest.exec_events(stream, stdin):
        if (name := event["event"]) in output:
            if room[name] > 0:
                output[name].append(event["data"][: room[name]])
            room[name] -= len(event["data"])
    texts = {name: "".join(pieces) for name, pieces in output.items()}
    return ExecResult.model_validate({**event, **texts, "truncated": min(room.values()) < 0})


def _previous_source(sandbox: Sandbox) -> str:
    assert sandbox.node
    if sandbox.state == State.RESTARTING:  # The run that ended is still the present one on its node.
        return "main"
    if not sandbox.restarts:
        raise Missing(f"Sandbox {sandbox.name} has not restarted, so it has no previous log.")
    if sandbox.node.software_version == FIRST_RELEASE:
        raise Missing(f"Node {sandbox.node} keeps no previous logs until it is upgraded.")
    return "previous"


@routed(name="sandbox-inside")
class SandboxInsideViewSet(SandboxRoutes):
    queryset = Sandbox.objects.none()

    def _enter(self, verb: str, **details: object) -> Sandbox:
        sandbox = self.sandbox()
        enter_sandbox(self.actor, sandbox, verb, **details)
        return sandbox

    @documented(request=BatchExecution, responses=ExecResult)
    @action(["POST"], detail=True, url_path="exec")
    def execute(self, request: Request, id: str) -> Response | StreamingHttpResponse:
        """Run a command. The same path is a websocket, for binary data, live input and terminals."""
        asked = body(BatchExecution, request)
        sandbox = self._enter("exec", program=asked.command[0][:200])
        arguments = asked.model_dump(exclude={"stream"}) | {"stdin": bool(asked.stdin)}
        if not asked.stream:
            return Response(
                from_view(_run_to_its_end, sandbox, arguments, asked.stdin.encode()).model_dump(
                    exclude_defaults=True
                )
            )
        stream, started = from_view(guest.start_operation, sandbox, "exec", **arguments)
        lines = _json_lines(started, guest.exec_events(stream, asked.stdin.encode()))
        return streamed(lines, "application/x-ndjson")

    @documented(responses=RunningCommands)
    @action(["GET"], detail=True)
    def processes(self, request: Request, id: str) -> Response:
        """The commands that were started through the API and still run."""
        running = from_view(guest.collect, self._enter("list_processes"), "list_processes", RunningCommand)
        return Response(RunningCommands(results=running).model_dump())

    @documented(request=Signal, responses={204: None})
    @action(["POST"], detail=True, url_path=r"processes/(?P<pid>[0-9]{1,9})/signal")
    def signal(self, request: Request, id: str, pid: str) -> Response:
        """Signal a command and its children."""
        details = {"pid": int(pid), "signal": body(Signal, request).signal}
        from_view(guest.call, self._enter("signal", **details), "signal", **details)
        return Response(status=204)

    @documented(PathQuery, responses={(200, BYTES): OpenApiTypes.BINARY})
    @action(["GET"], detail=True)
    def files(self, request: Request, id: str) -> StreamingHttpResponse:
        """Download a file."""
        where = query(PathQuery, request)
        sandbox = self._enter("download", path=where.path)
        stream, _ = from_view(guest.start_operation, sandbox, "read_file", **where.arguments())
        return streamed(guest.output_until_done(stream), BYTES)

    @documented(UploadQuery, request={BYTES: OpenApiTypes.BINARY}, responses=FileEntry)
    @files.mapping.put
    def upload(self, request: Request, id: str) -> Response:
        """Upload a file of any size, making the folders above it. It appears whole or not at all."""
        where = query(UploadQuery, request)
        sandbox = self._enter("upload", path=where.path)
        arguments = where.arguments()
        if where.link_to:
            return self._entry(sandbox, "link", **arguments)
        return Response(vars(from_view(guest.upload, sandbox, Upload.of(request).chunks(), **arguments)))

    @documented(PathQuery, responses={204: None})
    @files.mapping.delete
    def remove(self, request: Request, id: str) -> Response:
        """Delete a file, or a folder with all that is in it."""
        where = query(PathQuery, request)
        from_view(guest.call, self._enter("remove_file", path=where.path), "remove", **where.arguments())
        return Response(status=204)

    @documented(PathQuery, responses=FileEntry)
    @action(["GET"], detail=True)
    def stat(self, request: Request, id: str) -> Response:
        """Describe a file or folder, following links."""
        where = query(PathQuery, request)
        return self._entry(self._enter("stat", path=where.path), "stat", **where.arguments())

    @documented(PathQuery, responses=Listing)
    @action(["GET"], detail=True)
    def directory(self, request: Request, id: str) -> Response:
        """List a folder."""
        where = query(PathQuery, request)
        sandbox = self._enter("list_directory", path=where.path)
        entries = from_view(guest.collect, sandbox, "list_directory", FileEntry, **where.arguments())
        return Response({"results": [vars(entry) for entry in entries]})

    @documented(NewEntryQuery, request=None, responses=FileEntry)
    @directory.mapping.put
    def make_directory(self, request: Request, id: str) -> Response:
        """Make a folder, and those above it."""
        where = query(NewEntryQuery, request)
        return self._entry(
            self._enter("make_directory", path=where.path), "make_directory", **where.arguments()
        )

    def _entry(self, sandbox: Sandbox, operation: str, **arguments: Any) -> Response:
        with guest.as_refusals():
            return Response(
                vars(guest.checked(FileEntry, from_view(guest.call, sandbox, operation, **arguments)))
            )

    @documented(LogQuery, responses={(200, "text/plain"): OpenApiTypes.STR})
    @action(["GET"], detail=True)
    def logs(self, request: Request, id: str) -> StreamingHttpResponse:
        """The newest 4 to 8 MiB of a log. Logs stay until the sandbox is deleted."""
        options, sandbox = query(LogQuery, request), self.sandbox()
        if sandbox.node is None:
            message = f"Sandbox {sandbox.name} is {sandbox.state} and on no node, so it has no log to read."
            raise Conflict(f"{message} {sandbox.message}".strip(), code="not_running")
        arguments = options.model_dump()
        if options.source == "previous":
            arguments["source"] = _previous_source(sandbox)
        stream, _ = from_view(guest.start_operation, sandbox, "logs", **arguments)
        return streamed(guest.output_until_done(stream), TEXT)

    @documented(Period, responses=Samples)
    @action(["GET"], detail=True)
    def metrics(self, request: Request, id: str) -> Response:
        """A sample for every 5 s of its last hour. One that does not run has none."""
        period, sandbox = query(Period, request), self.sandbox()
        running = sandbox.state == State.RUNNING
        samples = (
            from_view(guest.collect, sandbox, "metrics", Sample, **period.model_dump()) if running else []
        )
        return Response(Samples(results=samples).model_dump())
