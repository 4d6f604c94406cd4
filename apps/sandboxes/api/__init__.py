from apps.sandboxes.api.catalog import PriorityClassViewSet, TemplateViewSet
from apps.sandboxes.api.events import EventViewSet
from apps.sandboxes.api.inside import SandboxInsideViewSet
from apps.sandboxes.api.sandboxes import SandboxViewSet

__all__ = [
    "EventViewSet",
    "PriorityClassViewSet",
    "SandboxInsideViewSet",
    "SandboxViewSet",
    "TemplateViewSet",
]
