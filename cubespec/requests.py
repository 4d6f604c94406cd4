"""What callers may ask for, validated once for every surface."""

import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    model_validator,
)

from cubespec.labels import validate_key, validate_labels, validate_value
from cubespec.placement import Affinity, FrozenMap, HostPorts, Taints, Tolerations, TopologySpreadConstraints
from cubespec.placement.base import Labels, Name, advise
from cubespec.profiles import DEFAULT_PROFILE
from cubespec.resources import Resources, parse_resources

MAX_PROGRAM_BYTES = 120_000  # Of a command and its environment together, as JSON.
MAX_SECONDS = 10 * 365 * 86400


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    return text


def _valid_env(env: dict[str, str]) -> dict[str, str]:
    for name in env:
        if not re.fullmatch(r"[^=\0]+", name):
            raise ValueError(f"{name[:80]!r} cannot be the name of a variable")
    return env


def _words(command: object) -> object:
    if isinstance(command, str):
        raise ValueError('give a list of words, such as ["sh", "-c", "echo hello"]')
    return command


def _parse_resources(value: Any) -> Resources:
    return parse_resources(value, new_sandbox=True)


Text = Annotated[str, AfterValidator(_without_nul)]
Line = Annotated[str, Field(min_length=1, max_length=4096), AfterValidator(_without_nul)]
Env = Annotated[dict[str, Text], AfterValidator(_valid_env)]
Command = Annotated[list[Text], BeforeValidator(_words)]
Seconds = Annotated[float, Field(strict=True, gt=0, le=MAX_SECONDS, allow_inf_nan=False)]
Quantities = Annotated[
    Resources,
    BeforeValidator(_parse_resources),
    WithJsonSchema(
        {
            "type": "object",
            "additionalProperties": {"type": ["string", "number"]},
            "examples": [{"cpu": "500m", "memory": "1Gi", "disk": "4Gi"}],
        }
    ),
]


class Input(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _name_misspelt_fields(cls, data: Any) -> Any:
        for key in data if isinstance(data, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown field {str(key)[:80]!r}; {advise(str(key), cls.model_fields)}")
        return data


class Program(Input):
    command: Command = Field(default_factory=list)
    env: Env = Field(default_factory=dict)
    user: Line | None = Field(default=None, description="By default, the template's.")
    workdir: Line | None = Field(default=None, description="By default, the template's, or the user's home.")

    @model_validator(mode="after")
    def _fits_a_message(self) -> Self:
        if len(json.dumps([self.command, self.env])) > MAX_PROGRAM_BYTES:
            raise ValueError(f"command and env together may hold at most {MAX_PROGRAM_BYTES} bytes")
        return self


class Placement(Input):
    """Where a sandbox may run. The nested structures are Kubernetes' own, in its spelling."""

    node_name: Name | None = None
    node_selector: Labels = Field(default_factory=FrozenMap)
    affinity: Affinity | None = None
    tolerations: Tolerations = ()
    topology_spread_constraints: TopologySpreadConstraints = ()
    host_ports: HostPorts = ()

    def stored_placement(self) -> dict[str, Any]:
        given = self.model_dump(
            mode="json", by_alias=True, exclude_defaults=True, include=set(Placement.model_fields)
        )
        return {name: value for name, value in given.items() if value}


class NewSandbox(Program, Placement):
    """With a `command` the sandbox ends when that does; with none it runs until it is deleted or expires."""

    template: Name = "base"
    name: Name | None = Field(default=None, description="Unique in its project. By default, one is made up.")
    project: Line | None = Field(default=None, description="By default, the token's.")
    labels: Labels = Field(default_factory=FrozenMap)
    requests: Quantities = Field(default_factory=dict, description="What the scheduler sets aside for it.")
    limits: Quantities = Field(default_factory=dict, description="The most that it can use.")
    lifetime: Seconds | None = Field(default=None, description="Seconds from its start until it is deleted.")
    priority_class: Name | None = None
    on_eviction: Literal["Pause", "Terminate"] = Field(
        default="Pause", description="On preemption, a taint or a drain."
    )
    grace_period: Annotated[float, Field(strict=True, ge=0, le=240)] = Field(
        default=30, description="With Terminate, the seconds between SIGTERM and its end."
    )
    scheduler_name: Name = Field(default=DEFAULT_PROFILE, description="A profile, or an outside scheduler.")


class Extension(Input):
    lifetime: Seconds | None = Field(description="Seconds from now, or null for no end.")


class TerminalSize(Input):
    rows: Annotated[int, Field(ge=0, le=10_000)]
    columns: Annotated[int, Field(ge=0, le=10_000)]


class Execution(Program):
    command: Command = Field(min_length=1)
    timeout: Seconds | None = Field(default=None, description="Seconds after which it is killed.")


class BatchExecution(Execution):
    stdin: str = ""
    stream: bool = Field(default=False, description="Answer with a line of JSON for each piece of output.")


class InteractiveExecution(Execution):
    stdin: bool = False
    tty: TerminalSize | None = None
    acknowledge_input: bool = False


class Signal(Input):
    signal: Annotated[int, Field(strict=True, ge=1, le=64)] = 15


def _valid_label_changes(changes: dict[str, str | None]) -> dict[str, str | None]:
    for key, value in changes.items():
        validate_key(key)
        validate_value(value or "")
    return changes


def merge_labels(labels: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    return validate_labels({key: value for key, value in {**labels, **changes}.items() if value is not None})


class LabelChange(Input):
    labels: Annotated[dict[str, str | None], AfterValidator(_valid_label_changes)] = Field(
        default_factory=dict, description="Labels to set; null removes one, and the others stay."
    )


class NodeChange(LabelChange):
    taints: Taints | None = Field(default=None, description="Replaces all of the node's taints.")
    cordoned: bool | None = None


class NewPriorityClass(Input):
    name: Name
    value: Annotated[int, Field(strict=True, ge=-(2**31), le=1_000_000_000)]
    global_default: bool = False
    preemption_policy: Literal["PreemptLowerPriority", "Never"] = "PreemptLowerPriority"
    terminate_if_pause_fails: bool = False
    description: Annotated[Text, Field(max_length=1000)] = ""
