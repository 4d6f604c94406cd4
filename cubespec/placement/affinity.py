"""Attraction to nodes, and attraction to or repulsion from other sandboxes."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from cubespec.placement.base import Items, Key, Name, Spec
from cubespec.placement.selectors import LabelSelector, NodeSelector, NodeSelectorTerm

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"

Weight = Annotated[int, Field(strict=True, ge=1, le=100)]


class PreferredSchedulingTerm(Spec):
    weight: Weight
    preference: NodeSelectorTerm = Field(default_factory=NodeSelectorTerm)


class NodeAffinity(Spec):
    required: NodeSelector | None = Field(default=None, alias=_REQUIRED)
    preferred: Items[PreferredSchedulingTerm] = Field(default=(), alias=_PREFERRED)


class PodAffinityTerm(Spec):
    """With no selector it selects nothing; with no word on namespaces, it looks in its owner's."""

    topology_key: Key
    label_selector: LabelSelector | None = None
    namespaces: Items[Name] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: Items[Key] = ()
    mismatch_label_keys: Items[Key] = ()

    @model_validator(mode="after")
    def _label_keys_are_usable(self) -> Self:
        if (self.match_label_keys or self.mismatch_label_keys) and self.label_selector is None:
            raise ValueError("matchLabelKeys and mismatchLabelKeys need a labelSelector")
        if both := set(self.match_label_keys) & set(self.mismatch_label_keys):
            raise ValueError(f"{min(both)} is in both matchLabelKeys and mismatchLabelKeys")
        return self


class WeightedPodAffinityTerm(Spec):
    weight: Weight
    pod_affinity_term: PodAffinityTerm


class PodAffinity(Spec):
    """The shape of both `podAffinity` and `podAntiAffinity`."""

    required: Items[PodAffinityTerm] = Field(default=(), alias=_REQUIRED)
    preferred: Items[WeightedPodAffinityTerm] = Field(default=(), alias=_PREFERRED)


class Affinity(Spec):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None
