"""Where a sandbox may run: Kubernetes' placement structures, validated, frozen and hashable.

Attributes are snake_case; JSON is Kubernetes' camelCase.
"""

from cubespec.placement.affinity import (
    Affinity,
    NodeAffinity,
    PodAffinity,
    PodAffinityTerm,
    PreferredSchedulingTerm,
    WeightedPodAffinityTerm,
)
from cubespec.placement.base import MAX_ITEMS, FrozenMap, Spec
from cubespec.placement.ports import HostPort, HostPorts
from cubespec.placement.selectors import (
    LabelSelector,
    LabelSelectorRequirement,
    NodeFieldRequirement,
    NodeSelector,
    NodeSelectorRequirement,
    NodeSelectorTerm,
)
from cubespec.placement.spread import TopologySpreadConstraint, TopologySpreadConstraints
from cubespec.placement.taints import Effect, Taint, Taints, Toleration, Tolerations

__all__ = [
    "MAX_ITEMS",
    "Affinity",
    "Effect",
    "FrozenMap",
    "HostPort",
    "HostPorts",
    "LabelSelector",
    "LabelSelectorRequirement",
    "NodeAffinity",
    "NodeFieldRequirement",
    "NodeSelector",
    "NodeSelectorRequirement",
    "NodeSelectorTerm",
    "PodAffinity",
    "PodAffinityTerm",
    "PreferredSchedulingTerm",
    "Spec",
    "Taint",
    "Taints",
    "Toleration",
    "Tolerations",
    "TopologySpreadConstraint",
    "TopologySpreadConstraints",
    "WeightedPodAffinityTerm",
]
