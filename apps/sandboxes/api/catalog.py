from typing import Any

from django.db.models import Q, QuerySet
from django.utils.functional import SimpleLazyObject
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.api import ActorViewSet
from apps.common.rest import body
from apps.nodes.models import Node
from apps.sandboxes.actions import catalog
from apps.sandboxes.models import PriorityClass, Template
from apps.sandboxes.serializers import PriorityClassSerializer, TemplateSerializer
from cubespec.requests import NewPriorityClass


def _all_snapshots() -> list[dict[str, Any]]:
    nodes = Node.objects.values_list("name", "snapshots")
    return [{**snapshot, "node": name} for name, snapshots in nodes for snapshot in snapshots]


class TemplateViewSet(ActorViewSet[Template]):
    queryset = Template.objects.select_related("project")
    serializer_class = TemplateSerializer

    def get_queryset(self) -> QuerySet[Template]:
        return super().get_queryset().filter(Q(project=None) | Q(project__in=self.actor.projects()))

    def get_serializer_context(self) -> dict[str, Any]:
        return {"snapshots": SimpleLazyObject(_all_snapshots)}

    def destroy(self, request: Request, name: str) -> Response:
        """409 names the sandboxes and snapshots that still use it."""
        catalog.delete_template(self.actor, self.get_object())
        return Response(status=204)


class PriorityClassViewSet(ActorViewSet[PriorityClass]):
    queryset = PriorityClass.objects.all()
    serializer_class = PriorityClassSerializer

    @extend_schema(request=NewPriorityClass)
    def create(self, request: Request) -> Response:
        priority_class = PriorityClass(**body(NewPriorityClass, request).model_dump())
        catalog.save_priority_class(self.actor, priority_class)
        return self.answer(priority_class, 201)

    @extend_schema(request=NewPriorityClass)
    def update(self, request: Request, name: str) -> Response:
        """Sandboxes that exist keep the priority that they were given."""
        priority_class = self.replaced(NewPriorityClass)
        catalog.save_priority_class(self.actor, priority_class)
        return self.answer(priority_class)

    def destroy(self, request: Request, name: str) -> Response:
        catalog.delete_priority_class(self.actor, self.get_object())
        return Response(status=204)
