from rest_framework import serializers

from apps.common.schema import shaped_like
from apps.deployments.models import Autoscaler, Deployment, DeploymentEvent, Revision, StatefulSet
from apps.nodes.serializers import TextMapField
from apps.sandboxes.serializers import RequestField
from cubespec.placement import LabelSelector
from cubespec.stateful_sets import Claim


@shaped_like(LabelSelector)
class SelectorField(serializers.ReadOnlyField):
    pass


@shaped_like({"type": ["integer", "string"]})
class ShareField(serializers.ReadOnlyField):
    pass


class DeploymentSerializer(serializers.ModelSerializer[Deployment]):
    project = serializers.CharField(source="project.name")
    labels = TextMapField()
    annotations = TextMapField()
    selector = SelectorField()
    sandbox = RequestField()
    max_surge = ShareField()
    max_unavailable = ShareField()

    class Meta:
        model = Deployment
        fields = [
            "name",
            "project",
            "labels",
            "annotations",
            "version",
            "state",
            "message",
            "revision",
            "replicas",
            "current_replicas",
            "updated_replicas",
            "ready_replicas",
            "available_replicas",
            "selector",
            "strategy",
            "max_surge",
            "max_unavailable",
            "min_ready_seconds",
            "progress_deadline_seconds",
            "paused",
            "sandbox",
            "created_at",
        ]


class RevisionSerializer(serializers.ModelSerializer[Revision]):
    sandbox = RequestField()

    class Meta:
        model = Revision
        fields = ["number", "hash", "sandbox", "created_by", "created_at"]


class DeploymentEventSerializer(serializers.ModelSerializer[DeploymentEvent]):
    class Meta:
        model = DeploymentEvent
        fields = ["id", "at", "type", "reason", "message"]


class AutoscalerSerializer(serializers.ModelSerializer[Autoscaler]):
    project = serializers.CharField(source="project.name")

    class Meta:
        model = Autoscaler
        exclude = ["id", "recommendations", "due_at"]


@shaped_like(Claim)
class ClaimField(serializers.ReadOnlyField):
    pass


class StatefulSetSerializer(serializers.ModelSerializer[StatefulSet]):
    project = serializers.CharField(source="project.name")
    labels = TextMapField()
    annotations = TextMapField()
    selector = SelectorField()
    sandbox = RequestField()
    claims = serializers.ListField(child=ClaimField())

    class Meta:
        model = StatefulSet
        exclude = ["id", "partitioned_sandbox", "due_at", "seen"]
