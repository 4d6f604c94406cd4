import time

import django_filters
from asgiref.sync import async_to_sync
from drf_spectacular.utils import inline_serializer
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.common.rest import body, query
from apps.kinds.api import Deletes, ProjectFilter, routed
from apps.sandboxes import forking
from apps.sandboxes.actions import snapshots
from apps.sandboxes.api.base import SandboxRoutes, WaitOptions, documented, settled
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
    def snapshots(self, request: Request, id: str) -> Response:
        """Save its memory and disk under a name, and answer when that is done."""
        name = body(NewSnapshot, request).name
        snapshot = async_to_sync(forking.saved_snapshot)(self.actor, self.sandbox(), name)
        return Response(NamedSnapshotSerializer(snapshot).data, 201)

    @documented(WaitOptions, request=Rollback, responses=SandboxSerializer)
    @action(["POST"], detail=True)
    def rollback(self, request: Request, id: str) -> Response:
        """Replace its memory and disk with a snapshot's."""
        options, asked = query(WaitOptions, request), body(Rollback, request)
        sandbox = self.change(snapshots.roll_back, asked.snapshot, from_disk=asked.from_disk)
        return Response(settled(sandbox, options, State.TERMINATING, State.PENDING, State.STARTING))

    @documented(WaitOptions, request=Fork, responses={201: FORKS})
    @action(["POST"], detail=True)
    def fork(self, request: Request, id: str) -> Response:
        """Make copies that each carry on from this moment, with an identity of their own."""
        options = query(WaitOptions, request)
        forks = async_to_sync(forking.fork)(self.actor, self.sandbox(), body(Fork, request))
        deadline, results = time.monotonic() + options.timeout, []
        for sandbox in forks:
            options.timeout = max(0, deadline - time.monotonic())
            results.append(settled(sandbox, options, State.PENDING, State.STARTING))
        return Response({"results": results}, 201)
