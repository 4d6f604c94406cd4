"""The hard rules. Their order is Kubernetes', since a node is reported for the first that it fails."""

from apps.scheduling.engine.filters.node_affinity import named_nodes, node_affinity
from apps.scheduling.engine.filters.node_name import node_name, recent_failure
from apps.scheduling.engine.filters.node_state import node_ready, node_unschedulable
from apps.scheduling.engine.filters.pod_affinity import (
    existing_anti_affinity,
    pod_affinity,
    pod_anti_affinity,
)
from apps.scheduling.engine.filters.ports import node_ports
from apps.scheduling.engine.filters.resources import node_resources_fit, vm_memory
from apps.scheduling.engine.filters.spread import topology_spread
from apps.scheduling.engine.filters.taints import taint_toleration
from apps.scheduling.engine.filters.template import template_support
from apps.scheduling.engine.filters.volumes import volume_binding, volume_zone
from apps.scheduling.engine.rejection import Filter

FILTERS: dict[str, Filter] = {
    "NodeAffinityNames": named_nodes,
    "NodeReady": node_ready,
    "NodeUnschedulable": node_unschedulable,
    "NodeName": node_name,
    "TaintToleration": taint_toleration,
    "NodeAffinity": node_affinity,
    "TemplateSupport": template_support,
    "RecentFailure": recent_failure,
    "NodePorts": node_ports,
    "NodeResourcesFit": node_resources_fit,
    "VmMemory": vm_memory,
    "VolumeBinding": volume_binding,
    "VolumeZone": volume_zone,
    "PodTopologySpread": topology_spread,
    "PodAffinity": pod_affinity,
    "PodAntiAffinity": pod_anti_affinity,
    "ExistingAntiAffinity": existing_anti_affinity,
}

# Runs after all others, so a node that it is the first to reject has room and needs only time.
START_LIMIT = "StartLimit"
