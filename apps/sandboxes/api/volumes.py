import django_filters
from django.db.models import Prefetch

from apps.kinds.api import Creates, Deletes, LabelledFilter, Relabels, routed
from apps.sandboxes.models import Sandbox, Volume
from apps.sandboxes.serializers import VolumeSerializer
from apps.sandboxes.states import State


class VolumeFilter(LabelledFilter):
    node = django_filters.CharFilter("node__name")


@routed()
class VolumeViewSet(Creates[Volume], Relabels[Volume], Deletes[Volume]):
    queryset = Volume.objects.select_related("project", "node").prefetch_related(
        Prefetch("sandboxes", Sandbox.objects.exclude(state=State.DELETED).only("name", "state"))
    )
    serializer_class = VolumeSerializer
    filterset_class = VolumeFilter
    notes = {
        "create": "It is bound to a node when a sandbox first mounts it.",
        "destroy": "Its files are erased. A 409 names the sandboxes and deployments that still use it.",
    }
