from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.common.schema import shaped_like
from apps.kinds.api import Creates, Deletes, LabelledFilter, Relabels, Replaces, routed
from apps.nodes.serializers import TextMapField
from apps.sandboxes.serializers import SandboxSerializer
from apps.services import endpoints
from apps.services.models import Service
from cubespec.services import ServicePort


@shaped_like(ServicePort)
class PortField(serializers.ReadOnlyField):
    pass


class ServiceSerializer(serializers.ModelSerializer[Service]):
    project = serializers.CharField(source="project.name")
    labels = TextMapField()
    annotations = TextMapField()
    selector = TextMapField()
    ports = serializers.ListField(child=PortField())
    address = serializers.SerializerMethodField(
        help_text="In its project's sandboxes. A headless one has none."
    )

    class Meta:
        model = Service
        exclude = ["id"]

    def get_address(self, service: Service) -> str | None:
        return None if service.headless else service.address


@routed()
class ServiceViewSet(Creates[Service], Replaces[Service], Relabels[Service], Deletes[Service]):
    queryset = Service.objects.select_related("project")
    serializer_class = ServiceSerializer
    filterset_class = LabelledFilter

    @extend_schema(responses=SandboxSerializer(many=True))
    @action(["GET"], detail=True, filterset_class=None)
    def sandboxes(self, request: Request, name: str) -> Response:
        """List the sandboxes that a service selects. The ready ones get its connections."""
        rows = endpoints.selected(self.get_object()).order_by("name")
        return self.page_of(
            rows.select_related("project", "template", "template_version", "node"), SandboxSerializer
        )
