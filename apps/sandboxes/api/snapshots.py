from functools import partial

import django_filters
from django.http import HttpResponse
from drf_spectacular.utils import inline_serializer
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.common.rest import after, body, query
from apps.kinds.api import Deletes, ProjectFilter, routed
from apps.sandboxes import forking
from apps.sandboxes.actions import snapshots
from apps.sandboxes.api.base import SandboxRoutes, WaitOptions, all_settled, documented, settled
from apps.sandboxes.lookup import described
from apps.sandboxes.models import Sandbox, Snapshot
from apps.sandboxes.serializers import NamedSnapshotSerializer, SandboxSerializer
from apps.sandboxes.states import State
from cubespec.requests import Fork, NewSnapshot, Rollback

FORKS = inline_serializer("Forks", {"results": SandboxSerializer(many=True)})


class SnapshotFilter(ProjectFilter):
    sandbox = django_filters.CharFilter("source_id", label="A sandbox's id.")


@routed()
class SnapshotViewSet(Deletes[Snapshot]):
    queryset = Snapshot.objects.select_related("project", "template")
    serializer_class = NamedSnapshotSerializer
    filterset_class = SnapshotFilter


@routed(name="sandbox-snapshot")
class SandboxSnapshotViewSet(SandboxRoutes):
    queryset = Sandbox.objects.none()

    @documented(request=NewSnapshot, responses={201: NamedSnapshotSerializer})
    @action(["POST"], detail=True)
    def snapshots(self, request: Request, id: str) -> HttpResponse:
        """Save a sandbox's memory and disk under a name, and answer when that is done."""
        name = body(NewSnapshot, request).name
        return after(
            partial(forking.saved_snapshot, self.actor, self.sandbox(), name),
            lambda snapshot: Response(NamedSnapshotSerializer(snapshot).data, 201),
        )

    @documented(WaitOptions, request=Rollback, responses=SandboxSerializer)
    @action(["POST"], detail=True)
    def rollback(self, request: Request, id: str) -> HttpResponse:
        """Replace a sandbox's memory and disk with a snapshot's."""
        options, asked = query(WaitOptions, request), body(Rollback, request)
        sandbox = self.change(snapshots.roll_back, asked.snapshot, from_disk=asked.from_disk)
        return settled(sandbox, options, State.TERMINATING, State.PENDING, State.STARTING)

    @documented(WaitOptions, request=Fork, responses={201: FORKS})
    @action(["POST"], detail=True)
    def fork(self, request: Request, id: str) -> HttpResponse:
        """Make copies of a sandbox that each carry on from this moment, with an identity of their own."""
        options = query(WaitOptions, request)

        def answer(forks: list[Sandbox]) -> HttpResponse:
            if not options.wait:
                return Response({"results": SandboxSerializer(forks, many=True).data}, 201)
            ids = [it.pk for it in forks]
            return after(
                partial(all_settled, ids, options.timeout, State.PENDING, State.STARTING),
                lambda statuses: Response({"results": list(map(described, ids, statuses))}, 201),
            )

        return after(partial(forking.fork, self.actor, self.sandbox(), body(Fork, request)), answer)
