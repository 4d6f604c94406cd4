from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from apps.nodes import health
from apps.nodes.models import Node, Taint
from cubespec.quantity import format_bytes
from cubespec.resources import Resources, format_resources

TEXT_MAP = {"type": "object", "additionalProperties": {"type": "string"}}


@extend_schema_field(TEXT_MAP)
class ResourcesField(serializers.ReadOnlyField):
    def to_representation(self, value: Resources) -> dict[str, str]:
        return format_resources(value)


@extend_schema_field(TEXT_MAP)
class TextMapField(serializers.ReadOnlyField):
    pass


@extend_schema_field(str)
class BytesField(serializers.ReadOnlyField):
    def to_representation(self, value: int) -> str:
        return format_bytes(value)


class SnapshotSerializer(serializers.Serializer[Any]):
    template = serializers.CharField()
    cpus = serializers.IntegerField()
    memory = BytesField()
    disk = BytesField()
    state = serializers.CharField(help_text="Building, Ready or Failed.")
    message = serializers.CharField()
    stored_bytes = serializers.IntegerField()
    boot_seconds = serializers.FloatField(allow_null=True, help_text="How long its cold boot took.")


class NodeTaintSerializer(serializers.ModelSerializer[Taint]):
    class Meta:
        model = Taint
        fields = read_only_fields = ["key", "value", "effect", "added_at"]


class NodeSerializer(serializers.ModelSerializer[Node]):
    state = serializers.SerializerMethodField(help_text="Ready or NotReady.")
    labels = TextMapField()
    taints = NodeTaintSerializer(many=True)
    capacity = ResourcesField()
    allocatable = ResourcesField()
    allocatable_cap = ResourcesField()
    conditions = serializers.SerializerMethodField(
        help_text="MemoryPressure and DiskPressure, while they hold."
    )
    usage = ResourcesField()
    vm_memory_cap = BytesField()
    templates = SnapshotSerializer(source="snapshots", many=True)

    class Meta:
        model = Node
        fields = read_only_fields = [
            "name",
            "version",
            "state",
            "ready",
            "reason",
            "conditions",
            "cordoned",
            "drain_started_at",
            "labels",
            "taints",
            "address",
            "architecture",
            "accelerator",
            "accelerator_reason",
            "hypervisor",
            "platform",
            "capacity",
            "allocatable",
            "allocatable_cap",
            "volume_bytes",
            "cpu_enforcement",
            "usage",
            "vm_memory_cap",
            "max_starts",
            "templates",
            "created_at",
            "ready_changed_at",
            "heartbeat_at",
        ]

    def get_conditions(self, node: Node) -> list[str]:
        return [name for name, column, _ in health.PRESSURES.values() if getattr(node, column)]

    def get_state(self, node: Node) -> str:
        return "Ready" if node.ready else "NotReady"
