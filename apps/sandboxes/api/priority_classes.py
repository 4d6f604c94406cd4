from apps.kinds.api import Creates, Deletes, Replaces, routed
from apps.sandboxes.models import PriorityClass
from apps.sandboxes.serializers import PriorityClassSerializer


@routed()
class PriorityClassViewSet(Creates[PriorityClass], Replaces[PriorityClass], Deletes[PriorityClass]):
    queryset = PriorityClass.objects.all()
    serializer_class = PriorityClassSerializer
    notes = {"update": "Sandboxes that exist keep the priority that they were given."}
