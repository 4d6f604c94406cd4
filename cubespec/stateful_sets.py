"""What callers may ask of stateful sets."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictInt, field_validator, model_validator

from cubespec.deployments import Replicas, as_replica
from cubespec.fields import Annotations, Input, Line, VolumeSize
from cubespec.placement import FrozenMap, LabelSelector
from cubespec.placement.base import Labels, Name, has_duplicates
from cubespec.requests import MAX_MOUNTS, LabelChange, NewSandbox
from cubespec.services import ServiceName

REPLICA_NAME = "statefulset.kubernetes.io/pod-name"
REPLICA_INDEX = "apps.kubernetes.io/pod-index"
REVISION_HASH = "controller-revision-hash"


class Claim(Input):
    """Each replica gets the volume `NAME-REPLICA` wherever its `sandbox` mounts `NAME`."""

    name: Annotated[Name, Field(max_length=63)]
    size: VolumeSize


class NewStatefulSet(Input):
    name: Annotated[Name, Field(max_length=58)] = Field(description="Its replicas are `NAME-0` and up.")
    project: Line | None = Field(default=None, description="By default, the token's.")
    labels: Labels = Field(default_factory=FrozenMap)
    annotations: Annotations = Field(default_factory=dict)
    replicas: Replicas | None = Field(default=None, description="By default as many as it has, or else 1.")
    selector: LabelSelector | None = Field(default=None, description="By default, the labels of `sandbox`.")
    sandbox: NewSandbox = Field(description="What each replica is made from.")
    service_name: ServiceName | None = Field(
        default=None, description="A headless service, through which a replica is `REPLICA.SERVICE`."
    )
    claims: Annotated[list[Claim], Field(max_length=MAX_MOUNTS)] = Field(default_factory=list)
    pod_management_policy: Literal["OrderedReady", "Parallel"] = "OrderedReady"
    strategy: Literal["RollingUpdate", "OnDelete"] = "RollingUpdate"
    partition: Replicas = Field(default=0, description="Replicas with a lower number are not replaced.")
    min_ready_seconds: Annotated[StrictInt, Field(ge=0, le=86_400)] = 0

    @field_validator("sandbox")
    @classmethod
    def _suits_a_replica(cls, sandbox: NewSandbox) -> NewSandbox:
        return as_replica(sandbox, [REPLICA_NAME, REPLICA_INDEX, REVISION_HASH])

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.selector and not self.selector.matches(self.sandbox.labels):
            raise ValueError("the selector must select the labels of its sandbox")
        if has_duplicates(it.name for it in self.claims):
            raise ValueError("two claims have the same name")
        return self


class StatefulSetChange(LabelChange):
    replicas: Replicas | None = None
