import django_filters

from apps.common.filters import period_of
from apps.kinds.api import ActorViewSet, routed
from apps.sandboxes.models import Event
from apps.sandboxes.serializers import EventSerializer


class EventFilter(django_filters.FilterSet):  # type: ignore[misc]
    sandbox = django_filters.CharFilter("sandbox_id", label="A sandbox's id.")
    project = django_filters.CharFilter("project__name")
    since, until = period_of("at", "Recorded")

    class Meta:
        model = Event
        fields = ["type", "reason"]


@routed()
class EventViewSet(ActorViewSet[Event]):
    queryset = Event.objects.select_related("sandbox__project")
    serializer_class = EventSerializer
    filterset_class = EventFilter
    changes_with = ("sandbox",)
    lookup_field = "id"
    lookup_value_regex = "[0-9]{1,18}"
