"""Selectors over the labels of sandboxes, namespaces and nodes."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from cubespec.labels import Requirement
from cubespec.placement.base import FrozenMap, Items, Key, Labels, Name, Spec, Values


class _Expression(Spec):
    key: Key
    operator: str
    values: Values = ()

    @model_validator(mode="after")
    def _values_suit_operator(self) -> Self:
        if self.operator in ("In", "NotIn") and not self.values:
            raise ValueError(f"operator {self.operator} needs at least one value")
        if self.operator in ("Exists", "DoesNotExist") and self.values:
            raise ValueError(f"operator {self.operator} takes no values")
        if self.operator in ("Gt", "Lt") and len(self.values) != 1:
            raise ValueError(f"operator {self.operator} needs exactly one value")
        return self

    def requirement(self) -> Requirement:
        return Requirement(self.key, self.operator, self.values)


class LabelSelectorRequirement(_Expression):
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]


class NodeSelectorRequirement(_Expression):
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]


class NodeFieldRequirement(_Expression):
    key: Literal["metadata.name"]
    operator: Literal["In", "NotIn"]
    values: Annotated[tuple[Name, ...], Field(min_length=1, max_length=1)]


class LabelSelector(Spec):
    """Every condition must hold, so an empty selector selects everything."""

    match_labels: Labels = Field(default_factory=FrozenMap)
    match_expressions: Items[LabelSelectorRequirement] = ()

    def requirements(self) -> tuple[Requirement, ...]:
        return (
            *(Requirement(key, "In", (value,)) for key, value in sorted(self.match_labels.items())),
            *(expression.requirement() for expression in self.match_expressions),
        )

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.matches(labels) for requirement in self.requirements())


class NodeSelectorTerm(Spec):
    """Every condition must hold, but an empty term selects no node."""

    match_expressions: Items[NodeSelectorRequirement] = ()
    match_fields: Items[NodeFieldRequirement] = ()


class NodeSelector(Spec):
    """Selects the nodes that any one of its terms selects."""

    node_selector_terms: Annotated[Items[NodeSelectorTerm], Field(min_length=1)]
