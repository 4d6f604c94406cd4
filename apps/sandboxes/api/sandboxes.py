from functools import partial

import django_filters
from django.db.models import QuerySet
from django.http import HttpResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema
from pydantic import Field
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.common.filters import SelectorFilter, period_of
from apps.common.rest import after, body, query
from apps.common.schema import parameters
from apps.kinds.api import routed
from apps.kinds.watching import Watchable
from apps.sandboxes.actions import hosts, pausing, requests
from apps.sandboxes.api.base import (
    Patience,
    SandboxRoutes,
    WaitOptions,
    described_as,
    documented,
    once,
    settled,
)
from apps.sandboxes.for_guests import guest
from apps.sandboxes.lookup import SandboxData
from apps.sandboxes.models import Sandbox
from apps.sandboxes.serializers import EventSerializer, HostSerializer, SandboxSerializer
from apps.sandboxes.states import State
from cubespec.network import NetworkPolicy
from cubespec.requests import MAX_GRACE_SECONDS, Extension, LabelChange, NewSandbox

IDEMPOTENCY_KEY = OpenApiParameter(
    "Idempotency-Key", str, "header", description="A retry with the same key and body gets the same sandbox."
)


class ReadOptions(Patience):
    after_version: int | None = Field(default=None, description="Answer once its version is above this.")


class ResumeOptions(WaitOptions):
    from_disk: bool = Field(default=False, description="Boot from its saved disk, and give up its memory.")


class DeleteOptions(Patience):
    wait: bool = Field(default=False, description="Answer once it is gone.")
    force: bool = Field(
        default=False, description="Stop it at once, and do not wait for a node that is down."
    )
    grace_period: float | None = Field(
        default=None,
        ge=0,
        le=MAX_GRACE_SECONDS,
        description="Seconds between SIGTERM and its end. By default, only a Pod has any.",
    )


class SandboxFilter(django_filters.FilterSet):  # type: ignore[misc]
    state = django_filters.MultipleChoiceFilter(
        choices=State.choices, distinct=False, label="Deleted ones are listed only when asked for."
    )
    project = django_filters.CharFilter("project__name")
    template = django_filters.CharFilter("template__name")
    node = django_filters.CharFilter("node__name")
    selector = SelectorFilter()
    since, until = period_of("created_at", "Made")

    class Meta:
        model = Sandbox
        fields = ["name", "scheduler_name", "priority_class", "owner"]


def _unless_gone(data: SandboxData) -> Response:
    return Response(status=204) if data["state"] == State.DELETED else described_as(data, 202)


@routed()
class SandboxViewSet(Watchable, SandboxRoutes):
    queryset = Sandbox.objects.select_related("project", "template", "template_version", "node")
    serializer_class = SandboxSerializer
    filterset_class = SandboxFilter

    def get_queryset(self) -> QuerySet[Sandbox]:
        visible = self.actor.narrow(super().get_queryset())
        return visible if self.request.query_params.get("state") else visible.exclude(state=State.DELETED)

    @extend_schema(request=NewSandbox, parameters=[IDEMPOTENCY_KEY, *parameters(WaitOptions)])
    def create(self, request: Request) -> HttpResponse:
        """It joins the queue. Also with `wait`, its `state` says whether it runs."""
        options, key = query(WaitOptions, request), request.headers.get("Idempotency-Key", "")
        sandbox, new = requests.create_sandbox(self.actor, body(NewSandbox, request), key)
        headers = {"Location": f"/api/v1/sandboxes/{sandbox.pk}/"} | (
            {} if new else {"Idempotent-Replayed": "true"}
        )
        answer = partial(described_as, status=201, headers=headers)
        return settled(sandbox, options, State.PENDING, State.STARTING, answer=answer)

    @documented(ReadOptions)
    def retrieve(self, request: Request, id: str) -> HttpResponse:
        """With `after_version`, it waits for the sandbox's next change."""
        options, sandbox = query(ReadOptions, request), self.sandbox()
        if (seen := options.after_version) is None:
            return described_as(SandboxSerializer(sandbox).data)
        return once(sandbox, lambda it: it["version"] > seen, options.timeout)

    @documented(request=LabelChange)
    def partial_update(self, request: Request, id: str) -> HttpResponse:
        """Set some labels, and remove those whose value is null."""
        sandbox = self.change(requests.label_sandbox, body(LabelChange, request))
        return described_as(SandboxSerializer(sandbox).data)

    @documented(DeleteOptions, responses={202: SandboxSerializer, 204: None})
    def destroy(self, request: Request, id: str) -> HttpResponse:
        """The answer is 204 when it is gone, and 202 while its node is still removing it."""
        options = query(DeleteOptions, request)
        sandbox = self.change(requests.delete_sandbox, force=options.force, grace_period=options.grace_period)
        if options.wait and sandbox.state != State.DELETED:
            return once(sandbox, lambda it: it["state"] == State.DELETED, options.timeout, _unless_gone)
        return _unless_gone(SandboxSerializer(sandbox).data)

    @documented(request=Extension)
    @action(["POST"], detail=True)
    def extend(self, request: Request, id: str) -> HttpResponse:
        """Set what is left of a sandbox's lifetime."""
        sandbox = self.change(requests.extend_sandbox, body(Extension, request).lifetime)
        return described_as(SandboxSerializer(sandbox).data)

    @documented(request=NetworkPolicy)
    @action(["PUT"], detail=True)
    def network(self, request: Request, id: str) -> HttpResponse:
        """Replace a sandbox's network policy, and answer once that is in force."""
        sandbox = self.change(requests.change_network, body(NetworkPolicy, request))
        data = SandboxSerializer(sandbox).data
        return after(lambda: guest.until_network_changed(sandbox), lambda _: described_as(data))

    @documented(WaitOptions, request=None)
    @action(["POST"], detail=True)
    def pause(self, request: Request, id: str) -> HttpResponse:
        """Save a sandbox's memory and disk, and free its room. If that fails, it is Running again."""
        options = query(WaitOptions, request)
        return settled(self.change(pausing.pause_sandbox), options, State.PAUSING)

    @documented(ResumeOptions, request=None)
    @action(["POST"], detail=True)
    def resume(self, request: Request, id: str) -> HttpResponse:
        """Queue a paused sandbox. If it cannot be loaded, it is Paused again."""
        options = query(ResumeOptions, request)
        sandbox = self.change(pausing.resume_sandbox, from_disk=options.from_disk)
        return settled(sandbox, options, State.PAUSING, State.PENDING, State.STARTING)

    @documented(responses=EventSerializer(many=True))
    @action(["GET"], detail=True, filterset_class=None)
    def events(self, request: Request, id: str) -> HttpResponse:
        """List a sandbox's events, which stay for a while after it is deleted."""
        page = self.paginate_queryset(self.sandbox(deleted_too=True).events.all())
        return self.get_paginated_response(EventSerializer(page, many=True).data)

    @documented(responses=HostSerializer(many=True))
    @action(["GET"], detail=True, filterset_class=None)
    def hosts(self, request: Request, id: str) -> HttpResponse:
        """List the last 100 outside hosts that a sandbox reached or was refused, the newest first."""
        entries = hosts.hosts_of(self.sandbox(deleted_too=True))
        return Response({"next": None, "previous": None, "results": entries})
