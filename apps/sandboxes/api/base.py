import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Annotated, Any, cast

from drf_spectacular.utils import OpenApiParameter, extend_schema
from pydantic import BaseModel, Field
from rest_framework import viewsets
from rest_framework.response import Response

from apps.accounts.actors import Actor
from apps.accounts.revocation import cut_if_revoked
from apps.common.later import Later
from apps.common.rest import after, query
from apps.common.schema import T, parameters
from apps.kinds.api import InProject, etag, expected_version
from apps.kinds.writing import unchanged_since
from apps.sandboxes.lookup import SandboxData, described, find_sandbox, wait_for
from apps.sandboxes.models import Sandbox
from apps.sandboxes.serializers import SandboxSerializer
from apps.sandboxes.states import State
from apps.sandboxes.status import Status, has_left, status_of

REFERENCE = OpenApiParameter("id", str, "path", description="The sandbox's id, or its name.")


class Patience(BaseModel):
    timeout: Annotated[float, Field(ge=0, le=600, description="Seconds to wait at most.")] = 60


class WaitOptions(Patience):
    wait: bool = Field(default=False, description="Answer once it has happened, or failed to.")


def described_as(data: SandboxData, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(data, status, headers={"ETag": etag(data["version"]), **(headers or {})})


def once(
    sandbox: Sandbox,
    reached: Callable[[Status], bool],
    seconds: float,
    answer: Callable[[SandboxData], Response] = described_as,
) -> Later:
    """Answer with the sandbox when it meets the condition, or when the time is up."""
    pk = sandbox.pk  # The wait keeps nothing else of the row.
    work = partial(wait_for, pk, reached, seconds, status_of(sandbox))
    return after(work, lambda status: answer(described(pk, status)))


def settled(
    sandbox: Sandbox,
    options: WaitOptions,
    *passing: State,
    answer: Callable[[SandboxData], Response] = described_as,
) -> Response | Later:
    if not options.wait:
        return answer(SandboxSerializer(sandbox).data)
    return once(sandbox, lambda it: has_left(it, passing), options.timeout, answer)


async def all_settled(sandbox_ids: Iterable[str], seconds: float, *passing: State) -> list[Status]:
    deadline = time.monotonic() + seconds
    return [
        await wait_for(pk, lambda it: has_left(it, passing), deadline - time.monotonic())
        for pk in sandbox_ids
    ]


def documented(*queries: type[BaseModel], **details: Any) -> Callable[[T], T]:
    """The schema of a route under /sandboxes/{id}/."""
    decorator: Any = extend_schema(parameters=[REFERENCE, *parameters(InProject, *queries)], **details)
    return cast(Callable[[T], T], decorator)


class SandboxRoutes(viewsets.GenericViewSet[Any]):
    """Routes under /sandboxes/{id}/."""

    lookup_field = "id"
    lookup_value_regex = r"[^/\x00]+"

    @property
    def actor(self) -> Actor:
        return Actor.of(self.request)

    def sandbox(self, *, deleted_too: bool = False) -> Sandbox:
        project = query(InProject, self.request).project
        sandbox = find_sandbox(self.actor, self.kwargs["id"], project, deleted_too=deleted_too)
        cut_if_revoked(self.actor, sandbox.project)
        return sandbox

    def change(self, action: Callable[..., Sandbox], *args: Any, **options: Any) -> Sandbox:
        """Carry out an action on the sandbox, if it matches `If-Match`."""
        with unchanged_since(self.actor, sandbox := self.sandbox(), expected_version(self.request)):
            return action(self.actor, sandbox, *args, **options)
