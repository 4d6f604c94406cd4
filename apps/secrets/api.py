from functools import partial
from typing import Any

from django.http import HttpResponse
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from apps.common.rest import after, body
from apps.kinds import writing
from apps.kinds.api import Creates, Deletes, LabelledFilter, Replaces, routed
from apps.nodes.serializers import TextMapField
from apps.secrets import users
from apps.secrets.models import ConfigMap, KeyValues, Secret
from cubespec.secrets import ValueChange


class SecretSerializer(serializers.ModelSerializer[Any]):
    project = serializers.CharField(source="project.name")
    labels = TextMapField()
    annotations = TextMapField()
    keys = serializers.SerializerMethodField()

    class Meta:
        model: Any = Secret
        fields = [
            "name",
            "project",
            "labels",
            "annotations",
            "keys",
            "immutable",
            "revision",
            "created_at",
            "updated_at",
        ]

    def get_keys(self, row: KeyValues) -> list[str]:
        return sorted(row.sizes)


class ConfigMapSerializer(SecretSerializer):
    values = TextMapField()
    binary_values = TextMapField()

    class Meta:
        model = ConfigMap
        fields = [*SecretSerializer.Meta.fields, "values", "binary_values"]


@routed()
class SecretViewSet(Creates[Any], Replaces[Any], Deletes[Any]):
    queryset: Any = Secret.objects.select_related("project").defer("stored")
    serializer_class: Any = SecretSerializer
    filterset_class = LabelledFilter
    notes = {"destroy": "Running sandboxes keep their variables and files, and lose their rules' headers."}

    def _once_applied(self, row: KeyValues, response: Response) -> HttpResponse:
        return after(partial(users.until_applied, row), lambda _: response)

    def update(self, request: Request, name: str) -> Any:
        """It answers once the files and network rules of running sandboxes have the new values."""
        return self._once_applied(self.get_object(), super().update(request, name))

    @extend_schema(request=ValueChange)
    def partial_update(self, request: Request, name: str) -> HttpResponse:
        """Set or remove some values or labels."""
        known, change = self.get_object(), body(ValueChange, request)

        def changed(row: KeyValues) -> dict[str, Any]:
            values = {"contents": change.applied_to(row.contents)} if change.values else {}
            return {"labels": writing.merged_labels(row.labels, change.labels), **values}

        return self._once_applied(
            known, self.answer(writing.update(self.actor, type(known), known.pk, changed))
        )


@routed()
class ConfigMapViewSet(SecretViewSet):
    queryset = ConfigMap.objects.select_related("project")
    serializer_class = ConfigMapSerializer
    notes = {"destroy": "Running sandboxes keep their variables and files."}
