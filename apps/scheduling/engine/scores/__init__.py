"""The soft rules, under the names that kube-scheduler gives them where it has them."""

from apps.scheduling.engine.scores.allocation import (
    balanced_allocation,
    measured_load,
    node_resources_fit,
    resource_ratio,
)
from apps.scheduling.engine.scores.image_locality import image_locality
from apps.scheduling.engine.scores.node_affinity import node_affinity
from apps.scheduling.engine.scores.pod_affinity import inter_pod_affinity
from apps.scheduling.engine.scores.rotation import fewest_sandboxes, round_robin
from apps.scheduling.engine.scores.scale import Score
from apps.scheduling.engine.scores.spread import topology_spread
from apps.scheduling.engine.scores.state_locality import state_locality
from apps.scheduling.engine.scores.taints import taint_toleration
from apps.scheduling.engine.scores.warm_pool import warm_pool

# Each with its weight in the default profile.
SCORES: dict[str, tuple[Score, int]] = {
    "TaintToleration": (taint_toleration, 3),
    "NodeAffinity": (node_affinity, 2),
    "PodTopologySpread": (topology_spread, 2),
    "InterPodAffinity": (inter_pod_affinity, 2),
    "NodeResourcesFit": (node_resources_fit, 1),
    "NodeResourcesBalancedAllocation": (balanced_allocation, 1),
    "ImageLocality": (image_locality, 1),
    "StateLocality": (state_locality, 1),
    "WarmPool": (warm_pool, 1),
    "FewestSandboxes": (fewest_sandboxes, 0),
    "RoundRobin": (round_robin, 0),
    "ResourceRatio": (resource_ratio, 0),
    "MeasuredLoad": (measured_load, 0),
}
