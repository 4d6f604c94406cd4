"""The taints that say why a node is not ready, and when its silence should not be believed."""

import math
from collections.abc import Sequence

from django.db.models import Count, Q

from apps.nodes.models import Node
from cubespec.placement import Taint, Toleration
from cubespec.resources import DISK, MEMORY

UNREACHABLE = "node.kubernetes.io/unreachable"
NOT_READY = "node.kubernetes.io/not-ready"
SILENT, SHUT_DOWN, REVOKED, REJOINED = "HeartbeatsStopped", "ShutDown", "Revoked", "Rejoined"
TAINT_FOR_REASON = {SILENT: UNREACHABLE, SHUT_DOWN: NOT_READY, REVOKED: UNREACHABLE, REJOINED: NOT_READY}

# For each resource: its condition, the column that says how long that holds, and its taint.
PRESSURES = {
    MEMORY: ("MemoryPressure", "memory_pressure_until", "node.kubernetes.io/memory-pressure"),
    DISK: ("DiskPressure", "disk_pressure_until", "node.kubernetes.io/disk-pressure"),
}
CPU_SATURATED = "CpuSaturated"  # A condition with no taint, since it passes in seconds.
OWN_TAINTS = {*TAINT_FOR_REASON.values(), *(key for _, _, key in PRESSURES.values())}

# For a sandbox that has none of its own for these taints.
DEFAULT_TOLERATIONS = tuple(
    Toleration(key=key, operator="Exists", effect="NoExecute", toleration_seconds=300)
    for key in (UNREACHABLE, NOT_READY)
)


def seconds_tolerated(tolerations: Sequence[Toleration], taint: Taint) -> float:
    """For as long as any of its own that match says so. The defaults count only if none matches."""
    own, default = (
        [it for it in among if it.tolerates(taint)] for among in (tolerations, DEFAULT_TOLERATIONS)
    )
    spans = (it.toleration_seconds for it in own or default)
    return max((math.inf if it is None else it for it in spans), default=0)


def most_nodes_are_silent() -> bool:
    """Then the fault is more likely the control plane's, or the network's."""
    counts = Node.objects.aggregate(
        heard=Count("pk", filter=Q(ready=True)), silent=Count("pk", filter=Q(reason=SILENT))
    )
    return bool(counts["silent"] > counts["heard"])
