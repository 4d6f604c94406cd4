from apps.sandboxes.api.bulk import SandboxBulkViewSet
from apps.sandboxes.api.events import EventViewSet
from apps.sandboxes.api.inside import SandboxInsideViewSet
from apps.sandboxes.api.priority_classes import PriorityClassViewSet
from apps.sandboxes.api.quotas import QuotaView
from apps.sandboxes.api.sandboxes import SandboxViewSet
from apps.sandboxes.api.snapshots import SandboxSnapshotViewSet, SnapshotViewSet
from apps.sandboxes.api.templates import RegistryLoginViewSet, TemplateViewSet, UploadView
from apps.sandboxes.api.volumes import VolumeViewSet

__all__ = [
    "EventViewSet",
    "PriorityClassViewSet",
    "QuotaView",
    "RegistryLoginViewSet",
    "SandboxBulkViewSet",
    "SandboxInsideViewSet",
    "SandboxSnapshotViewSet",
    "SandboxViewSet",
    "SnapshotViewSet",
    "TemplateViewSet",
    "UploadView",
    "VolumeViewSet",
]
