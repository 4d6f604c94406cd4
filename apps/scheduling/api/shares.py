from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers, viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.actors import Actor
from apps.common.rest import body
from apps.kinds.api import Creates, Deletes, ProjectFilter, Replaces, routed
from apps.kinds.binding import binding_of
from apps.nodes.serializers import ResourcesField
from apps.scheduling.actions.rebalancing import Rebalancing, rebalance
from apps.scheduling.engine.shares import RESOURCES
from apps.scheduling.models import Share
from apps.scheduling.shares import Standing, standings
from apps.scheduling.view import shared_view
from cubespec.shares import Rebalance


class ShareSerializer(serializers.ModelSerializer[Share]):
    project = serializers.CharField(source="project.name")
    cpu = serializers.CharField(allow_null=True)
    memory = serializers.CharField(allow_null=True)
    used = ResourcesField(help_text="The requests of its sandboxes that run and are not idle.")
    borrowed = ResourcesField()
    waiting = serializers.IntegerField(help_text="Its sandboxes in the queue.")

    class Meta:
        model = Share
        exclude = ["id"]

    def to_representation(self, row: Share) -> dict[str, Any]:
        return super().to_representation(row) | binding_of(Share).settings(row)


@routed()
class ShareViewSet(Creates[Share], Replaces[Share], Deletes[Share]):
    notes = {"create": "It is the room that a project is guaranteed, and its weight among those that borrow."}
    queryset = Share.objects.select_related("project")
    serializer_class = ShareSerializer
    filterset_class = ProjectFilter

    def get_serializer(self, *args: Any, **kwargs: Any) -> Any:
        rows = (args[0] if kwargs.get("many") else args[:1]) if args else []
        found = standings([it.project_id for it in rows])
        for row in rows:
            standing = found.get(row.project_id, Standing())
            row.used, row.borrowed = (
                dict(zip(RESOURCES, it, strict=True)) for it in (standing.used, standing.borrowed)
            )
            row.waiting = standing.waiting
        return super().get_serializer(*args, **kwargs)


@routed("rebalance", "rebalance")
class RebalanceViewSet(viewsets.ViewSet):
    @extend_schema(request=Rebalance, responses={200: Rebalancing})
    def create(self, request: Request) -> Response:
        """Empty nodes by moving their sandboxes to others that are in use, or only plan that."""
        return Response(rebalance(Actor.of(request), shared_view, body(Rebalance, request)).model_dump())
