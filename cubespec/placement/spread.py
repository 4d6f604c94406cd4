"""Even spreading over nodes, zones or any other label."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from cubespec.placement.base import Items, Key, PositiveInt32, Spec, has_duplicates
from cubespec.placement.selectors import LabelSelector


class TopologySpreadConstraint(Spec):
    max_skew: PositiveInt32
    topology_key: Key
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    label_selector: LabelSelector | None = None
    min_domains: PositiveInt32 | None = None
    node_affinity_policy: Literal["Honor", "Ignore"] = "Honor"
    node_taints_policy: Literal["Honor", "Ignore"] = "Ignore"
    match_label_keys: Items[Key] = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.min_domains is not None and self.when_unsatisfiable != "DoNotSchedule":
            raise ValueError("minDomains needs whenUnsatisfiable DoNotSchedule")
        if self.match_label_keys and self.label_selector is None:
            raise ValueError("matchLabelKeys needs a labelSelector")
        return self


def _distinct(constraints: tuple[TopologySpreadConstraint, ...]) -> tuple[TopologySpreadConstraint, ...]:
    if has_duplicates((each.topology_key, each.when_unsatisfiable) for each in constraints):
        raise ValueError("two constraints have the same topologyKey and whenUnsatisfiable")
    return constraints


TopologySpreadConstraints = Annotated[Items[TopologySpreadConstraint], AfterValidator(_distinct)]
