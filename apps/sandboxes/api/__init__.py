from apps.sandboxes.api.catalog import PriorityClassViewSet, TemplateViewSet
from apps.sandboxes.api.events import EventViewSet
from apps.sandboxes.api.inside import SandboxInsideViewSet
from apps.sandboxes.api.sandboxes import SandboxViewSet
from apps.sandboxes.api.snapshots import SandboxSnapshotViewSet, SnapshotViewSet
from apps.sandboxes.api.volumes import VolumeViewSet

__all__ = [
    "EventViewSet",
    "PriorityClassViewSet",
    "SandboxInsideViewSet",
    "SandboxSnapshotViewSet",
    "SandboxViewSet",
    "SnapshotViewSet",
    "TemplateViewSet",
    "VolumeViewSet",
]
