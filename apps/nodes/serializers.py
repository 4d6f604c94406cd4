from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from apps.accounts.actors import Actor
from apps.nodes import health
from apps.nodes.models import Node, Taint, UsageSample
from apps.nodes.signals import template_keys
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
    spares = serializers.IntegerField(default=0, help_text="Clones that are ready to be claimed.")


class NodeTaintSerializer(serializers.ModelSerializer[Taint]):
    class Meta:
        model = Taint
        fields = read_only_fields = ["key", "value", "effect", "added_at"]


class UsageSampleSerializer(serializers.ModelSerializer[UsageSample]):
    class Meta:
        model = UsageSample
        fields = ["at", "cpu", "memory", "disk"]


def template_keys_for(actor: Actor) -> set[str] | None:
    """The keys of the templates that the actor may see, or None if they may see all."""
    if actor.is_operator:
        return None
    return {key for _, keys in template_keys.send(Node, actor=actor) for key in keys or ()}


def visible_snapshots(node: Node, keys: set[str] | None) -> list[dict[str, Any]]:
    return [it for it in node.snapshots if keys is None or it["key"] in keys]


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
    templates = serializers.SerializerMethodField(help_text="Those that the caller may use.")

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
            "software_version",
            "platform",
            "cpu_notice",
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

    @extend_schema_field(SnapshotSerializer(many=True))
    def get_templates(self, node: Node) -> Any:
        return SnapshotSerializer(visible_snapshots(node, self.context["template_keys"]), many=True).data

    def get_conditions(self, node: Node) -> list[str]:
        pressures = [name for name, column, _ in health.PRESSURES.values() if getattr(node, column)]
        return pressures + [health.CPU_SATURATED] * node.cpu_saturated

    def get_state(self, node: Node) -> str:
        return "Ready" if node.ready else "NotReady"
