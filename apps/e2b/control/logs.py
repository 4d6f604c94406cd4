"""A sandbox's logs, as E2B means them: its events, and what its commands did."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from apps.accounts.actors import Actor
from apps.accounts.models import Role
from apps.common.database import in_database
from apps.common.errors import Missing
from apps.e2b.describing import Json
from apps.e2b.wire import Wire, read_query
from apps.sandboxes.for_guests import availability, guest
from apps.sandboxes.models import Event, Sandbox
from apps.sandboxes.states import State
from cubespec.streams import StreamError
from cubespec.version import FIRST_RELEASE

EPOCH, MILLISECOND = datetime.fromtimestamp(0, UTC), timedelta(milliseconds=1)
LAST_MILLISECOND = guest.LAST_SECOND * 1000

Level = Literal["debug", "info", "warn", "error"]
Milliseconds = Annotated[int, Field(ge=0, le=LAST_MILLISECOND)]


class LinesQuery(Wire):
    start: Milliseconds = 0
    limit: Annotated[int, Field(ge=0)] = 1000


class EntriesQuery(Wire):
    cursor: Milliseconds | None = None
    limit: Annotated[int, Field(ge=0, le=1000)] = 1000
    direction: Literal["forward", "backward"] = "forward"
    level: Level = "debug"
    search: Annotated[str, Field(max_length=256)] = ""


@dataclass(frozen=True)
class Entry:
    at: int
    level: Level
    message: str
    fields: dict[str, str]

    @property
    def timestamp(self) -> str:
        return (EPOCH + self.at * MILLISECOND).isoformat(timespec="milliseconds")

    def described(self) -> Json:
        return {
            "timestamp": self.timestamp,
            "level": self.level,
            "message": self.message,
            "fields": self.fields,
        }

    def as_line(self) -> Json:
        line = {"level": self.level, "message": self.message, **self.fields}
        return {"timestamp": self.timestamp, "line": json.dumps(line)}


class Journalled(BaseModel):
    at: Milliseconds
    pid: guest.Amount
    what: Literal["start", "stdout", "stderr", "exit"]
    text: str
    skipped: guest.Amount

    def as_entry(self) -> Entry:
        wording = {"start": f"Started: {self.text}", "exit": f"Exited with status {self.text}."}
        fields = {"logger": "process" if self.what in wording else self.what, "pid": str(self.pid)}
        fields |= {"skipped_bytes": str(self.skipped)} if self.skipped else {}
        level: Level = "warn" if self.what == "exit" and self.text != "0" else "info"
        return Entry(self.at, level, wording.get(self.what, self.text.removesuffix("\n")), fields)


def _events(actor: Actor, sandbox_id: str) -> tuple[Sandbox, list[Entry], bool]:
    """Also of one that has ended. The flag says whether the actor may see its commands."""
    sandbox = availability.load(sandbox_id) if sandbox_id.isalnum() else None
    if not sandbox or not actor.projects().filter(pk=sandbox.project_id).exists():
        raise Missing(f"Sandbox {sandbox_id[:100]} was not found.")
    events = [
        Entry(
            (it.at - EPOCH) // MILLISECOND,
            "warn" if it.type == Event.Type.WARNING else "info",
            it.message,
            {"logger": "events", "reason": it.reason},
        )
        for it in sandbox.events.all()
    ]
    return sandbox, events, actor.projects(Role.MEMBER).filter(pk=sandbox.project_id).exists()


async def _between(request: Request, actor: Actor, start: int, end: int) -> list[Entry]:
    sandbox, found, is_member = await in_database(_events, actor, request.path_params["id"])
    if is_member and sandbox.state == State.RUNNING and sandbox.agent_version != FIRST_RELEASE:
        try:
            journal = await guest.collect(sandbox, "journal", Journalled, start=start, end=end)
            found += [it.as_entry() for it in journal]
        except StreamError as error:
            if error.code not in ("paused", "not_running", "disconnected"):  # It has just stopped running.
                raise
    return sorted((it for it in found if start <= it.at <= end), key=lambda it: it.at)


async def lines(request: Request, actor: Actor) -> Response:
    query = read_query(LinesQuery, request)
    found = (await _between(request, actor, query.start, LAST_MILLISECOND))[: query.limit]
    return JSONResponse(
        {"logs": [it.as_line() for it in found], "logEntries": [it.described() for it in found]}
    )


async def entries(request: Request, actor: Actor) -> Response:
    query = read_query(EntriesQuery, request)
    if query.direction == "forward":
        found = await _between(request, actor, query.cursor or 0, LAST_MILLISECOND)
    else:
        found = (await _between(request, actor, 0, query.cursor or LAST_MILLISECOND))[::-1]
    levels = get_args(Level)[get_args(Level).index(query.level) :]
    wanted = [it.described() for it in found if it.level in levels and query.search in it.message]
    return JSONResponse({"logs": wanted[: query.limit]})
