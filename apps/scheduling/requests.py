"""What callers may ask of scheduling."""

from typing import Annotated, Self

from pydantic import Field, StrictInt, model_validator

from apps.scheduling import engine
from cubespec.placement import LabelSelector, Taints
from cubespec.placement.base import Name
from cubespec.profiles import ProfileSpec
from cubespec.requests import Input, Line

Share = Annotated[StrictInt, Field(lt=2**31)] | Annotated[str, Field(max_length=8)] | None


class NewProfile(Input):
    name: Name
    spec: ProfileSpec


class NewBudget(Input):
    name: Name
    project: Line | None = None
    selector: LabelSelector
    min_available: Share = Field(default=None, description='A count, or a share such as "50%".')
    max_unavailable: Share = Field(default=None, description='A count, or a share such as "50%".')

    @model_validator(mode="after")
    def _one_bound(self) -> Self:
        if (self.min_available is None) == (self.max_unavailable is None):
            raise ValueError("give either min_available or max_unavailable")
        engine.disruptions_allowed(
            healthy=0, expected=0, min_available=self.min_available, max_unavailable=self.max_unavailable
        )
        return self


class Binding(Input):
    node: Name


class NodeQuestion(Input):
    node: Name


class TaintQuestion(NodeQuestion):
    taints: Taints
