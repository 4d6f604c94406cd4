"""What an operator may ask of a project's quota."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer, StrictInt, WithJsonSchema

from cubespec.fields import Input, Line
from cubespec.placement.base import Name
from cubespec.quantity import format_bytes, format_cpu, parse_bytes, parse_cpu
from cubespec.resources import CPU, DISK, MEMORY, PODS

# Each bound, with the resource in whose units it is.
BOUNDS = {
    "cpu": CPU,
    "memory": MEMORY,
    "cpu_limits": CPU,
    "memory_limits": MEMORY,
    "disk": DISK,
    "sandboxes": PODS,
}

_QUANTITY: Any = WithJsonSchema({"type": ["string", "number"]})
Cores = Annotated[int, BeforeValidator(parse_cpu), PlainSerializer(format_cpu, when_used="json"), _QUANTITY]
Bytes = Annotated[
    int, BeforeValidator(parse_bytes), PlainSerializer(format_bytes, when_used="json"), _QUANTITY
]


class NewQuota(Input):
    """What is left out has no bound."""

    cpu: Cores | None = Field(default=None, description="The sum of its sandboxes' requests.")
    memory: Bytes | None = None
    cpu_limits: Cores | None = Field(default=None, description="The sum of its sandboxes' limits.")
    memory_limits: Bytes | None = None
    disk: Bytes | None = Field(default=None, description="Sandboxes' limits, volumes and snapshots.")
    sandboxes: Annotated[StrictInt, Field(ge=0, lt=2**31)] | None = None
    priority_classes: Annotated[list[Name], Field(max_length=256)] | None = Field(
        default=None, description="Those that it may use beside the default. Null allows all."
    )


class NewResourceQuota(NewQuota):
    """A project has at most one."""

    name: Name = "default"
    project: Line | None = Field(default=None, description="By default, the token's.")
