from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from apps.common.schema import shaped_like
from apps.nodes.serializers import ResourcesField, SnapshotSerializer, TextMapField
from apps.sandboxes.models import RegistryLogin, Template, TemplateVersion
from cubespec.templates import Recipe


@shaped_like(Recipe)
class RecipeField(serializers.ReadOnlyField):
    pass


class NodeSnapshotSerializer(SnapshotSerializer):
    node = serializers.CharField()


class TemplateVersionSerializer(serializers.ModelSerializer[TemplateVersion]):
    env = TextMapField()
    entrypoint = serializers.ListField(child=serializers.CharField())
    arguments = serializers.ListField(child=serializers.CharField())
    layers = serializers.ListField(child=serializers.CharField(), help_text="Those above its image.")
    limits = ResourcesField(help_text="Each replaces that of its template.")
    tags = TextMapField(
        help_text="Each tag, and when it got it. A newer version that is ready takes it over."
    )

    class Meta:
        model = TemplateVersion
        exclude = ["id", "template", "blobs", "key", "build_settings"]


class TemplateSerializer(serializers.ModelSerializer[Template]):
    project = serializers.CharField(
        source="project.name", allow_null=True, help_text="Null for a shared one."
    )
    requests = ResourcesField()
    limits = ResourcesField()
    recipe = RecipeField()
    state = serializers.SerializerMethodField(help_text="That of its newest version, or NotBuilt.")
    current = serializers.IntegerField(
        source="current.number",
        allow_null=True,
        default=None,
        help_text="The version that a new sandbox gets.",
    )
    versions = TemplateVersionSerializer(many=True)
    snapshots = serializers.SerializerMethodField(help_text="Its state on each node, for each size.")

    class Meta:
        model = Template
        exclude = ["id", "last_number", "is_users_own"]

    def get_state(self, template: Template) -> str:
        return next((it.state for it in reversed(list(template.versions.all()))), "NotBuilt")

    @extend_schema_field(NodeSnapshotSerializer(many=True))
    def get_snapshots(self, template: Template) -> Any:
        keys = {version.key for version in template.versions.all() if version.key}
        return NodeSnapshotSerializer(
            [it for it in self.context["snapshots"] if it["key"] in keys], many=True
        ).data


class RegistryLoginSerializer(serializers.ModelSerializer[RegistryLogin]):
    project = serializers.CharField(source="project.name")

    class Meta:
        model = RegistryLogin
        fields = ["registry", "project", "username"]
