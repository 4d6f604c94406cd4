from apps.scheduling.api.policies import DisruptionBudgetViewSet, ProfileViewSet
from apps.scheduling.api.sandboxes import SandboxSchedulingViewSet
from apps.scheduling.api.shares import ShareViewSet
from apps.scheduling.api.what_if import WhatIfViewSet

__all__ = [
    "DisruptionBudgetViewSet",
    "ProfileViewSet",
    "SandboxSchedulingViewSet",
    "ShareViewSet",
    "WhatIfViewSet",
]
