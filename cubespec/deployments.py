"""What callers may ask of deployments and their autoscalers."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictInt, model_validator

from cubespec.placement import FrozenMap, LabelSelector
from cubespec.placement.base import Labels, Name
from cubespec.requests import Annotations, Input, Line, NewSandbox

MAX_REPLICAS = 10_000

Replicas = Annotated[StrictInt, Field(ge=0, le=MAX_REPLICAS)]
Share = Replicas | Annotated[str, Field(pattern=r"^[0-9]{1,4}%$")]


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
    paused: bool = Field(default=False, description="A changed `sandbox` is not rolled out meanwhile.")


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
