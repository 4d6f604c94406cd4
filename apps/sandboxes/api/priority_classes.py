from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.api import ActorViewSet
from apps.common.rest import body
from apps.sandboxes.actions import priority_classes
from apps.sandboxes.models import PriorityClass
from apps.sandboxes.serializers import PriorityClassSerializer
from cubespec.requests import NewPriorityClass


class PriorityClassViewSet(ActorViewSet[PriorityClass]):
    queryset = PriorityClass.objects.all()
    serializer_class = PriorityClassSerializer

    @extend_schema(request=NewPriorityClass)
    def create(self, request: Request) -> Response:
        priority_class = PriorityClass(**body(NewPriorityClass, request).model_dump())
        priority_classes.save_priority_class(self.actor, priority_class)
        return self.answer(priority_class, 201)

    @extend_schema(request=NewPriorityClass)
    def update(self, request: Request, name: str) -> Response:
        """Sandboxes that exist keep the priority that they were given."""
        priority_class = self.replaced(NewPriorityClass)
        priority_classes.save_priority_class(self.actor, priority_class)
        return self.answer(priority_class)

    def destroy(self, request: Request, name: str) -> Response:
        priority_classes.delete_priority_class(self.actor, self.get_object())
        return Response(status=204)
