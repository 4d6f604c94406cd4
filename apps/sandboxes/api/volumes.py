import django_filters
from django.db.models import Prefetch
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.api import ActorViewSet
from apps.common.errors import Invalid
from apps.common.filters import SelectorFilter
from apps.common.rest import body
from apps.sandboxes.actions import volumes
from apps.sandboxes.models import Sandbox, Volume
from apps.sandboxes.serializers import VolumeSerializer
from apps.sandboxes.states import State
from cubespec.requests import LabelChange, NewVolume, merge_labels


class VolumeFilter(django_filters.FilterSet):  # type: ignore[misc]
    project = django_filters.CharFilter("project__name")
    node = django_filters.CharFilter("node__name")
    selector = SelectorFilter()


class VolumeViewSet(ActorViewSet[Volume]):
    queryset = (
        Volume.objects.filter(deleted=False)
        .select_related("project", "node")
        .prefetch_related(
            Prefetch("sandboxes", Sandbox.objects.exclude(state=State.DELETED).only("name", "state"))
        )
    )
    serializer_class = VolumeSerializer
    filterset_class = VolumeFilter
    project_path = "project"

    @extend_schema(request=NewVolume)
    def create(self, request: Request) -> Response:
        """It is bound to a node when a sandbox first mounts it."""
        new = body(NewVolume, request)
        volume = Volume(
            project=self.actor.project(new.project), name=new.name, labels=dict(new.labels), size=new.size
        )
        volumes.save_volume(self.actor, volume)
        return self.answer(volume, 201)

    @extend_schema(request=LabelChange)
    def partial_update(self, request: Request, name: str) -> Response:
        volume = self.get_object()
        try:
            volume.labels = merge_labels(volume.labels, body(LabelChange, request).labels)
        except ValueError as error:
            raise Invalid({"labels": str(error)}) from None
        volumes.save_volume(self.actor, volume)
        return self.answer(volume)

    def destroy(self, request: Request, name: str) -> Response:
        """Erase it. 409 names the sandboxes and deployments that still use it."""
        volumes.delete_volume(self.actor, self.get_object())
        return Response(status=204)
