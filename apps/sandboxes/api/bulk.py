"""The routes that act on all the sandboxes that a selector picks."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from pydantic import BaseModel, Field
from rest_framework import viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.actors import Actor
from apps.accounts.models import Project, Role
from apps.accounts.revocation import cut_if_revoked
from apps.common.database import briefly
from apps.common.errors import Conflict, Invalid
from apps.common.filters import LabelValue, SelectorFilter
from apps.common.later import Later
from apps.common.rest import after, body, query
from apps.common.schema import T, parameters
from apps.kinds.api import routed
from apps.kinds.writing import merged_labels
from apps.sandboxes.actions import bulk, changes, pausing, requests
from apps.sandboxes.api.base import WaitOptions, all_settled
from apps.sandboxes.api.sandboxes import DeleteOptions, ResumeOptions
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import HOLDING_ROOM, State
from cubespec.fields import Line
from cubespec.requests import LabelChange

# A batch holds a thread for some tens of milliseconds. After it, other writers get SQLite's one lock.
TOGETHER, ONE_BY_ONE = 250, 10
REST_SECONDS = 0.005

Batch = Callable[[Sequence[str]], list[bulk.Result]]


class Selection(BaseModel):
    selector: str = Field(default="", description="A label selector, as in `app=web,tier in (a,b)`.")
    all: bool = Field(default=False, description="Every sandbox of the project, with no selector.")
    project: Line | None = Field(default=None, description="By default, the token's.")
    all_projects: bool = Field(default=False, description="In every project that the caller sees.")


class Overwriting(BaseModel):
    overwrite: bool = Field(default=True, description="Without it, nothing is changed if any value would be.")


class Changed(BaseModel):
    id: str
    name: str
    project: str
    version: int
    state: str
    reason: str
    message: str
    suggestion: str
    is_uploading: bool
    node: str | None


class Refused(BaseModel):
    id: str
    name: str
    project: str
    code: str
    message: str


class BulkResult(BaseModel):
    results: list[Changed]
    refused: list[Refused]


def _described(result: bulk.Result) -> dict[str, Any]:
    sandbox, refusal = result
    identity = {"id": sandbox.pk, "name": sandbox.name, "project": sandbox.project.name}
    if refusal:
        return identity | {"code": refusal.code, "message": refusal.message}
    status = {
        name: getattr(sandbox, name)
        for name in ("version", "state", "reason", "message", "suggestion", "is_uploading")
    }
    return identity | status | {"node": sandbox.node and sandbox.node.name}


async def _carry_out(
    batches: list[list[str]], act: Batch, options: WaitOptions, passing: Sequence[State]
) -> dict[str, list[dict[str, Any]]]:
    described = []
    for batch in batches:
        described += await briefly(lambda ids: list(map(_described, act(ids))), batch)
        await asyncio.sleep(REST_SECONDS)
    results = [it for it in described if "state" in it]
    unsettled = [it for it in results if options.wait and (it["state"] in passing or it["is_uploading"])]
    statuses = await all_settled([it["id"] for it in unsettled], options.timeout, *passing)
    for result, status in zip(unsettled, statuses, strict=True):
        result |= {name: status[name] for name in result.keys() & status.keys()}
    return {"results": results, "refused": [it for it in described if "code" in it]}


def _batches(sandbox_ids: list[str], size: int) -> list[list[str]]:
    return [sandbox_ids[start : start + size] for start in range(0, len(sandbox_ids), size)]


def _refuse_to_overwrite(rows: QuerySet[Sandbox], change: LabelChange) -> None:
    for key, value in change.labels.items():
        others = rows.annotate(value=LabelValue(key)).filter(value__isnull=False).exclude(value=value or "")
        if value is not None and (found := others.values_list("name", "value").first()):
            raise Conflict(f"{found[0]} already has {key}={found[1]}.", code="label_exists")


def documented(*queries: type[BaseModel], request: type[BaseModel] | None = None) -> Callable[[T], T]:
    schema: Any = extend_schema(
        parameters=parameters(Selection, *queries), request=request, responses=BulkResult
    )
    return cast(Callable[[T], T], schema)


@routed("bulk/sandboxes", "sandbox-bulk")
class SandboxBulkViewSet(viewsets.ViewSet):
    def _selected(self) -> QuerySet[Sandbox]:
        actor, asked = Actor.of(self.request), query(Selection, self.request)
        if bool(asked.selector.strip()) == asked.all:
            raise Invalid({"selector": "give either a selector, or all=true"})
        projects = actor.projects() if asked.all_projects else [actor.project(asked.project)]
        rows = SelectorFilter().filter(
            Sandbox.objects.filter(changes.NOT_DELETED, project__in=projects), asked.selector
        )
        for project in (
            Project.objects.filter(pk__in=rows.values("project")) if asked.all_projects else projects
        ):
            actor.require(project, Role.MEMBER)
            cut_if_revoked(actor, project, Role.MEMBER)
        return rows

    def _each(self, rows: QuerySet[Sandbox], action: bulk.Action, *passing: State) -> Later:
        batches = _batches(list(rows.values_list("pk", flat=True)), ONE_BY_ONE)
        act, options = (
            partial(bulk.one_by_one, action, Actor.of(self.request)),
            query(WaitOptions, self.request),
        )
        return after(partial(_carry_out, batches, act, options, passing), Response)

    @documented(DeleteOptions)
    @action(["POST"], detail=False, url_path="delete")
    def remove(self, request: Request) -> Later:
        """Delete many sandboxes.

        Those that wait go first, so that none takes the room that the others free.
        """
        options, states = query(DeleteOptions, request), dict(self._selected().values_list("pk", "state"))
        batches = _batches([pk for pk, state in states.items() if state not in HOLDING_ROOM], TOGETHER)
        batches += _batches([pk for pk, state in states.items() if state in HOLDING_ROOM], ONE_BY_ONE)
        act = partial(bulk.delete, Actor.of(request), force=options.force, grace_period=options.grace_period)
        return after(
            partial(_carry_out, batches, act, query(WaitOptions, request), [State.TERMINATING]), Response
        )

    @documented(WaitOptions)
    @action(["POST"], detail=False)
    def pause(self, request: Request) -> Later:
        """Pause many sandboxes. One that has not started, or has ended, is listed in `refused`."""
        return self._each(self._selected(), pausing.pause_sandbox, State.PAUSING)

    @documented(ResumeOptions)
    @action(["POST"], detail=False)
    def resume(self, request: Request) -> Later:
        """Queue many paused sandboxes."""
        passing = State.PAUSING, State.PENDING, State.STARTING
        resume = partial(pausing.resume_sandbox, from_disk=query(ResumeOptions, request).from_disk)
        return self._each(self._selected(), resume, *passing)

    @documented(Overwriting, request=LabelChange)
    @action(["POST"], detail=False)
    def label(self, request: Request) -> Later:
        """Set labels on many sandboxes, and remove those whose value is null."""
        change, rows = body(LabelChange, request), self._selected()
        merged_labels({}, change.labels)
        if not query(Overwriting, request).overwrite:
            _refuse_to_overwrite(rows, change)
        return self._each(rows, lambda actor, sandbox: requests.label_sandbox(actor, sandbox, change))
