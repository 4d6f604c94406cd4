from rest_framework import serializers

from apps.common.schema import shaped_like
from apps.nodes.serializers import BytesField, ResourcesField, TextMapField
from apps.sandboxes.models import Event, PriorityClass, Sandbox, Snapshot, Volume
from apps.sandboxes.states import State
from cubespec.network import NetworkPolicy
from cubespec.probes import Probes
from cubespec.requests import Mount, NewSandbox, Placement


@shaped_like(Placement)
class PlacementField(serializers.ReadOnlyField):
    pass


@shaped_like(Probes)
class ProbesField(serializers.ReadOnlyField):
    pass


@shaped_like(NetworkPolicy)
class NetworkField(serializers.ReadOnlyField):
    pass


@shaped_like(Mount)
class MountField(serializers.ReadOnlyField):
    pass


@shaped_like(NewSandbox)
class RequestField(serializers.ReadOnlyField):
    pass


class SandboxSerializer(serializers.ModelSerializer[Sandbox]):
    project = serializers.CharField(source="project.name")
    template = serializers.CharField(source="template.name")
    node = serializers.CharField(source="node.name", allow_null=True)
    labels = TextMapField()
    command = serializers.ListField(child=serializers.CharField())
    outputs = serializers.ListField(child=serializers.CharField())
    env = TextMapField()
    requests = ResourcesField()
    limits = ResourcesField()
    placement = PlacementField()
    network = NetworkField()
    template_version = serializers.IntegerField(source="template_version.number")
    annotations = TextMapField()
    probes = ProbesField()
    mounts = serializers.ListField(child=MountField())
    request = RequestField(help_text="What was asked for, without any default.")
    ready = serializers.BooleanField(help_text="It runs, and passes its probes.")
    saved_bytes = serializers.SerializerMethodField(help_text="The size of its own saved memory and disk.")
    is_uploading = serializers.BooleanField(
        help_text="Its saved state is only on the node that it left, so far."
    )
    run_seconds = serializers.SerializerMethodField(help_text="How long it has run, over all its starts.")
    checkpointed_at = serializers.DateTimeField(
        allow_null=True, help_text="When its last checkpoint was taken."
    )

    class Meta:
        model = Sandbox
        fields = read_only_fields = [
            "id",
            "name",
            "project",
            "labels",
            "annotations",
            "owner",
            "version",
            "state",
            "ready",
            "restarts",
            "reason",
            "message",
            "suggestion",
            "exit_code",
            "node",
            "nominated_node",
            "generation",
            "agent_version",
            "address",
            "template",
            "template_version",
            "command",
            "env",
            "user",
            "workdir",
            "requests",
            "limits",
            "lifetime",
            "on_expiry",
            "auto_resume",
            "paused_retention",
            "idle_after",
            "on_idle",
            "idle_since",
            "checkpoint_every",
            "checkpointed_at",
            "outputs",
            "result_bytes",
            "network",
            "public_ports",
            "private_network",
            "placement",
            "scheduler_name",
            "priority_class",
            "priority",
            "preemption_policy",
            "on_eviction",
            "grace_period",
            "graceful",
            "qos",
            "restart_policy",
            "probes",
            "mounts",
            "request",
            "saved_bytes",
            "is_uploading",
            "created_by",
            "created_at",
            "first_started_at",
            "started_at",
            "run_seconds",
            "expires_at",
            "ended_at",
        ]

    def get_run_seconds(self, sandbox: Sandbox) -> float:
        return round(sandbox.run_seconds, 1)

    def get_saved_bytes(self, sandbox: Sandbox) -> int | None:
        return sandbox.saved.bytes if sandbox.saved else None


class NamedSnapshotSerializer(serializers.ModelSerializer[Snapshot]):
    project = serializers.CharField(source="project.name")
    template = serializers.CharField(source="template.name")
    sandbox = serializers.CharField(source="source_id", allow_null=True)
    saved_bytes = serializers.IntegerField(source="saved_state.bytes", default=None, allow_null=True)

    class Meta:
        model = Snapshot
        fields = ["name", "project", "state", "message", "sandbox", "template", "saved_bytes", "created_at"]


class VolumeSerializer(serializers.ModelSerializer[Volume]):
    project = serializers.CharField(source="project.name")
    node = serializers.CharField(source="node.name", allow_null=True)
    labels = TextMapField()
    size = BytesField()
    used_bytes = serializers.IntegerField(source="used", allow_null=True, help_text="On its node's disk.")
    state = serializers.SerializerMethodField(help_text="Pending until its first use, then Bound.")
    used_by = serializers.SerializerMethodField()

    class Meta:
        model = Volume
        fields = ["name", "project", "labels", "state", "node", "size", "used_bytes", "used_by", "created_at"]

    def get_state(self, volume: Volume) -> str:
        return "Bound" if volume.node_id else "Pending"

    def get_used_by(self, volume: Volume) -> list[str]:
        return [it.name for it in volume.sandboxes.all() if it.state != State.DELETED]


class EventSerializer(serializers.ModelSerializer[Event]):
    sandbox = serializers.CharField(source="sandbox_id")
    sandbox_name = serializers.CharField(source="sandbox.name")
    project = serializers.CharField(source="sandbox.project.name")

    class Meta:
        model = Event
        fields = read_only_fields = [
            "id",
            "at",
            "type",
            "reason",
            "message",
            "sandbox",
            "sandbox_name",
            "project",
            "node",
            "preemptor",
        ]


class HostSerializer(serializers.Serializer[None]):
    host = serializers.CharField(help_text="Its name if the sandbox looked it up, or else its address.")
    refused = serializers.BooleanField()
    at = serializers.DateTimeField()


class PriorityClassSerializer(serializers.ModelSerializer[PriorityClass]):
    class Meta:
        model = PriorityClass
        exclude = ["id"]
