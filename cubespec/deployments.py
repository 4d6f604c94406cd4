"""What callers may ask of deployments and their autoscalers."""

import re
from collections.abc import Collection
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, StrictInt, field_validator, model_validator

from cubespec.fields import Annotations, Input, Line
from cubespec.labels import MAX_LABELS, TEMPLATE_HASH
from cubespec.placement import FrozenMap, LabelSelector
from cubespec.placement.base import Labels, Name
from cubespec.requests import LabelChange, NewSandbox

MAX_REPLICAS = 10_000
DEFAULT_UTILIZATION = 80

Replicas = Annotated[StrictInt, Field(ge=0, le=MAX_REPLICAS)]


def _share(value: object) -> object:
    if (type(value) is int and 0 <= value <= MAX_REPLICAS) or re.fullmatch(r"[0-9]{1,4}%", str(value)):
        return value
    raise ValueError(f'give a count up to {MAX_REPLICAS}, or a share such as "25%"')


Share = Annotated[int | str, BeforeValidator(_share)]


def as_replica(sandbox: NewSandbox, added_labels: Collection[str], *implied: str) -> NewSandbox:
    """Refuses what only its owner may set, and leaves out the fields that the owner implies."""
    if own := sandbox.stored().keys() & {"name", "project", "lifetime", "queue_timeout"}:
        raise ValueError(f"a replica cannot be given a {min(own)}")
    if "restart_policy" in sandbox.model_fields_set and sandbox.restart_policy != "Always":
        raise ValueError("a replica's restart policy is Always")
    if sandbox.labels.keys() & added_labels or len(sandbox.labels) + len(added_labels) > MAX_LABELS:
        raise ValueError(f"its labels must leave room for {', '.join(added_labels)}, which its owner adds")
    stated = sandbox.stored()
    return NewSandbox.model_validate(
        {it: stated[it] for it in stated if it not in ("restart_policy", *implied)}
    )


class NewDeployment(Input):
    name: Name
    project: Line | None = Field(default=None, description="By default, the token's.")
    labels: Labels = Field(default_factory=FrozenMap)
    annotations: Annotations = Field(default_factory=dict)
    replicas: Replicas | None = Field(default=None, description="By default as many as it has, or else 1.")
    selector: LabelSelector | None = Field(default=None, description="By default, the labels of `sandbox`.")
    sandbox: NewSandbox = Field(description="What each replica is made from.")
    strategy: Literal["RollingUpdate", "Recreate"] = "RollingUpdate"
    max_surge: Share = "25%"
    max_unavailable: Share = "25%"
    min_ready_seconds: Annotated[StrictInt, Field(ge=0, le=86_400)] = 0
    progress_deadline_seconds: Annotated[StrictInt, Field(ge=1, lt=2**31)] = 600
    paused: bool | None = Field(
        default=None, description="A changed `sandbox` is not rolled out meanwhile. By default, as it is."
    )

    @field_validator("sandbox")
    @classmethod
    def _suits_a_replica(cls, sandbox: NewSandbox) -> NewSandbox:
        if "on_eviction" in sandbox.model_fields_set and sandbox.on_eviction != "Terminate":
            raise ValueError("an evicted replica is replaced, so it cannot be paused")
        return as_replica(sandbox, [TEMPLATE_HASH], "on_eviction")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.selector and not self.selector.matches(self.sandbox.labels):
            raise ValueError("the selector must select the labels of its sandbox")
        if not any(int(str(it).rstrip("%")) for it in (self.max_surge, self.max_unavailable)):
            raise ValueError("no rollout could begin with both a surge and an unavailability of 0")
        return self


class DeploymentChange(LabelChange):
    replicas: Replicas | None = None
    paused: bool | None = None


class Undo(Input):
    revision: Annotated[StrictInt, Field(ge=1, lt=2**31)] | None = Field(
        default=None, description="By default, the one before."
    )


class NewAutoscaler(Input):
    name: Name
    project: Line | None = Field(default=None, description="By default, the token's.")
    deployment: Name
    min_replicas: Annotated[Replicas, Field(ge=1)] = 1
    max_replicas: Annotated[Replicas, Field(ge=1)]
    target_utilization: Annotated[StrictInt, Field(ge=1, le=1_000_000)] | None = Field(
        default=None, description="Percent of the CPU request. With no target, it is 80."
    )
    target_millicores: Annotated[StrictInt, Field(ge=1, le=64_000)] | None = Field(
        default=None, description="The mean CPU use of a replica."
    )
    scale_up_window: Annotated[StrictInt, Field(ge=0, le=3600, description="In seconds.")] = 0
    scale_down_window: Annotated[StrictInt, Field(ge=0, le=3600, description="In seconds.")] = 300

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.min_replicas > self.max_replicas:
            raise ValueError("min_replicas is above max_replicas")
        if self.target_utilization and self.target_millicores:
            raise ValueError("give only one of target_utilization and target_millicores")
        return self


def is_pod_template(sandbox: NewSandbox) -> bool:
    """A deployment stores its replicas' request alone, and only a Pod's does without default requests."""
    return not sandbox.default_requests
