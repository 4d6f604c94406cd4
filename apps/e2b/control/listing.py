"""The routes that only read."""

import contextlib
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl, unquote

from django.db.models import Q, QuerySet
from pydantic import AwareDatetime, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from apps.accounts.actors import Actor
from apps.common.database import in_database
from apps.common.errors import Conflict, Forbidden, Invalid, TooLarge
from apps.common.filters import MAX_REQUIREMENTS, HasEntry
from apps.e2b import describing, sdk_requests
from apps.e2b.control.lifecycle import named_in
from apps.e2b.control.snapshots import described
from apps.e2b.describing import Json
from apps.e2b.wire import Wire, read_query
from apps.sandboxes.for_guests import guest
from apps.sandboxes.for_guests.guest import Period, Sample
from apps.sandboxes.models import Sandbox, Snapshot
from apps.sandboxes.owners import VOLUME_ACCESS
from apps.sandboxes.states import State
from cubespec.fields import Text

STATES = ["running", "paused"]


class Page(Wire):
    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    next_token: Text = ""
    order: Literal["asc", "desc"] = "desc"


class SandboxQuery(Page):
    metadata: str = ""
    state: str = ""  # It may be repeated, so it is read apart.
    template: Text = ""
    started_after: AwareDatetime | None = None


class SnapshotQuery(Page):
    sandbox_id: Text = Field(default="", alias="sandboxID")
    name: Text = ""


class MetricsQuery(Wire, Period):
    pass


SAMPLE_NAMES = {
    "cpus": "cpuCount",
    "cpu_percent": "cpuUsedPct",
    "memory_total": "memTotal",
    "memory_used": "memUsed",
    "memory_cached": "memCache",
    "disk_total": "diskTotal",
    "disk_used": "diskUsed",
}


def one_page(rows: QuerySet[Any], page: Page, describe: Callable[[Any], Json]) -> Response:
    sign, beyond = ("", "gt") if page.order == "asc" else ("-", "lt")
    if page.next_token:
        try:
            moment, key = page.next_token.split("_")
            at = datetime.fromisoformat(moment).replace(tzinfo=UTC)
            rows = rows.filter(
                Q(**{f"created_at__{beyond}": at}) | Q(created_at=at, **{f"pk__{beyond}": key})
            )
        except ValueError:
            raise Invalid({"nextToken": "take it from an earlier page"}) from None
    found = list(rows.order_by(f"{sign}created_at", f"{sign}pk")[: page.limit + 1])
    last = found[page.limit - 1] if len(found) > page.limit else None
    headers = {"X-Next-Token": f"{last.created_at:%Y%m%dT%H%M%S.%f}_{last.pk}"} if last else {}
    return JSONResponse([describe(row) for row in found[: page.limit]], headers=headers)


def _sandboxes(actor: Actor, query: SandboxQuery, states: list[str]) -> Response:
    rows = actor.project().sandboxes.filter(describing.in_states(states)).select_related("template")
    rows = rows.exclude(owner__startswith=VOLUME_ACCESS)
    rows = rows.filter(template__name=query.template) if query.template else rows
    rows = rows.filter(created_at__gte=query.started_after) if query.started_after else rows
    metadata = {
        unquote(key): unquote(value) for key, value in parse_qsl(query.metadata, keep_blank_values=True)
    }

    if len(metadata) > MAX_REQUIREMENTS:
        raise TooLarge({"metadata": f"at most {MAX_REQUIREMENTS} conditions are allowed"})
    if "\0" in "".join([*metadata, *metadata.values()]):
        raise Invalid({"metadata": "must not hold a NUL character"})
    rows = rows.filter(*(HasEntry("annotations", *entry) for entry in metadata.items()))
    return one_page(rows, query, describing.listed)


async def sandboxes(request: Request, actor: Actor) -> Response:
    states = [state for text in request.query_params.getlist("state") for state in text.split(",")]
    if not set(states) <= {"", *STATES}:
        raise Invalid({"state": f"must be {' or '.join(STATES)}"})
    return await in_database(_sandboxes, actor, read_query(SandboxQuery, request), states or STATES)


async def running_sandboxes(request: Request, actor: Actor) -> Response:
    query = read_query(SandboxQuery, request).model_copy(update={"limit": 100_000})  # It has no pages.
    return await in_database(_sandboxes, actor, query, ["running"])


async def snapshots(request: Request, actor: Actor) -> Response:
    query, project = read_query(SnapshotQuery, request), await in_database(actor.project)
    rows = project.snapshots.filter(state=Snapshot.State.READY, expires_at=None)
    rows = rows.filter(source=query.sandbox_id) if query.sandbox_id else rows
    rows = rows.filter(name=sdk_requests.snapshot_name(query.name)) if query.name else rows
    return await in_database(one_page, rows, query, described)


def _info(actor: Actor, sandbox: Sandbox, own_host: str) -> Json:
    """The oldest SDKs take the access token from here when they connect."""
    described = describing.in_detail(sandbox, own_host)
    with contextlib.suppress(Forbidden, Conflict):
        described["envdAccessToken"] = describing.with_tokens(actor, sandbox, own_host)["envdAccessToken"]
    return described


async def info(request: Request, actor: Actor) -> Response:
    return JSONResponse(
        await in_database(_info, actor, await named_in(request, actor), request.headers["host"])
    )


async def metrics(request: Request, actor: Actor) -> Response:
    """The guest keeps them, so one that is paused has none to give."""
    period, sandbox = read_query(MetricsQuery, request), await named_in(request, actor)
    samples = (
        await guest.collect(sandbox, "metrics", Sample, **period.model_dump())
        if sandbox.state == State.RUNNING
        else []
    )
    return JSONResponse(
        [
            {theirs: getattr(it, ours) for ours, theirs in SAMPLE_NAMES.items()}
            | {"timestampUnix": it.at, "timestamp": datetime.fromtimestamp(it.at, UTC).isoformat()}
            for it in samples
        ]
    )
