"""What callers may ask for, validated once for every surface."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    model_validator,
)

from cubespec.fields import MAX_ANNOTATION_BYTES as MAX_ANNOTATION_BYTES
from cubespec.fields import MAX_SECONDS as MAX_SECONDS
from cubespec.fields import (
    AbsolutePath,
    Annotations,
    Command,
    Env,
    InnerPath,
    Input,
    Line,
    NodeQuantities,
    OutputPaths,
    Period,
    PortName,
    Quantities,
    Seconds,
    SnapshotName,
    TemplateReference,
    Text,
    VolumeSize,
)
from cubespec.images import is_latest
from cubespec.labels import validate_key, validate_labels, validate_value
from cubespec.limits import OverLimit
from cubespec.network import NetworkPolicy
from cubespec.placement import Affinity, FrozenMap, HostPorts, Taints, Tolerations, TopologySpreadConstraints
from cubespec.placement.base import MAX_ITEMS, Labels, Name, has_duplicates
from cubespec.placement.ports import Port
from cubespec.probes import Lifecycle, Probes
from cubespec.profiles import DEFAULT_PROFILE, ProfileSpec
from cubespec.sources import MAX_FILE_SOURCES, MAX_VARIABLES, EnvSource, FileSource, Reference

MAX_PROGRAM_BYTES = 120_000  # Of a command and its environment together, as JSON.
MAX_MOUNTS = 16
MAX_FORKS = 100
MAX_GRACE_SECONDS = 600  # A sandbox holds its room meanwhile, also against a preemptor.


class Program(Input):
    command: Command = Field(default_factory=list)
    env: Env = Field(default_factory=dict)
    user: Line | None = Field(default=None, description="By default, the template's.")
    workdir: Line | None = Field(default=None, description="By default, the template's, or the user's home.")

    @model_validator(mode="after")
    def _fits_a_message(self) -> Self:
        if len(json.dumps([self.command, getattr(self, "args", ()), self.env])) > MAX_PROGRAM_BYTES:
            raise OverLimit(f"command and env together may hold at most {MAX_PROGRAM_BYTES} bytes")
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


class Mount(Input):
    path: AbsolutePath
    volume: Name | None = Field(default=None, description="With none, a new folder that anyone may write to.")
    sub_path: InnerPath = ""
    read_only: bool = False


class NewSandbox(Program, Placement):
    """With a `command` the sandbox ends when that does; with none it runs until it is deleted or expires."""

    template: TemplateReference = Field(
        default="base", description="`NAME`, `NAME:3` for a version, or `NAME:TAG`."
    )
    image: Line | None = Field(
        default=None,
        description="In place of `template`: a template, or an image, which is built into one. "
        "With no `command`, its entrypoint runs.",
    )
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = Field(
        default=None, description="By default, Always for the tag `latest` or none, and else IfNotPresent."
    )
    snapshot: SnapshotName | None = Field(
        default=None,
        description="Carry on from this snapshot, whose template, limits and main command it gets.",
    )
    from_disk: bool = Field(default=False, description="Boot from the snapshot's disk, without its memory.")
    args: Command = Field(default_factory=list, description="Follow the command, or the image's entrypoint.")
    name: Name | None = Field(default=None, description="Unique in its project. By default, one is made up.")
    project: Line | None = Field(default=None, description="By default, the token's.")
    labels: Labels = Field(default_factory=FrozenMap)
    annotations: Annotations = Field(default_factory=dict, description="Free text, which selects nothing.")
    default_requests: bool = Field(
        default=True, description="With false it requests only what it states, as a Pod does."
    )
    requests: Quantities = Field(default_factory=dict, description="What the scheduler sets aside for it.")
    limits: Quantities = Field(default_factory=dict, description="The most that it can use.")
    lifetime: Seconds | None = Field(default=None, description="Seconds from its start until it expires.")
    on_expiry: Literal["Delete", "Pause"] = Field(default="Delete", description="At the end of its lifetime.")
    auto_resume: bool = Field(
        default=False, description="A call to one of its ports, or by the SDK, resumes it."
    )
    paused_retention: Seconds | None = Field(default=None, description="By default, the cluster's.")
    queue_timeout: Seconds | None = Field(
        default=None, description="It is deleted unless it has started by then."
    )
    network: NetworkPolicy = Field(default_factory=NetworkPolicy)
    public_ports: bool = Field(default=False, description="The proxy asks for no token.")
    priority_class: Name | None = None
    on_eviction: Literal["Pause", "Terminate"] = Field(
        default="Pause", description="On preemption, a taint or a drain."
    )
    grace_period: Annotated[float, Field(strict=True, ge=0, le=MAX_GRACE_SECONDS)] = Field(
        default=30, description="The seconds between SIGTERM and its end: with Terminate, and for a Pod."
    )
    scheduler_name: Name = Field(default=DEFAULT_PROFILE, description="A profile, or an outside scheduler.")
    restart_policy: Literal["Always", "OnFailure", "Never"] = "Never"
    probes: Probes = Field(default_factory=Probes)
    mounts: Annotated[list[Mount], Field(max_length=MAX_MOUNTS)] = Field(default_factory=list)
    lifecycle: Lifecycle = Field(default_factory=Lifecycle)
    env_from: Annotated[list[EnvSource], Field(max_length=MAX_VARIABLES)] = Field(
        default_factory=list, description="Variables from secrets, config maps and its own fields."
    )
    expand_command: bool = Field(
        default=False, description="Replace `$(NAME)` and `$$` in `command` and `args` at each start."
    )
    files_from: Annotated[list[FileSource], Field(max_length=MAX_FILE_SOURCES)] = Field(
        default_factory=list, description="Files from secrets, config maps and its own fields."
    )
    port_names: Annotated[dict[PortName, Port], Field(max_length=MAX_ITEMS)] = Field(
        default_factory=dict, description="A service's `target_port` may use these names."
    )
    private_network: Name | None = Field(
        default=None, description="Sandboxes of its project with the same one reach each other by name."
    )
    idle_after: Period | None = Field(
        default=None,
        description="Unused for so long, it may sleep until its next use. By default, its project's.",
    )
    on_idle: Literal["Yield", "Pause", "Ignore"] = Field(
        default="Yield", description="It sleeps when another waits for its room, at once, or never."
    )
    checkpoint_every: Period | None = Field(
        default=None, description="It is saved this often, and resumes from that if its node is lost."
    )
    outputs: OutputPaths = Field(
        default_factory=list, description="Files and folders that are saved when its main command ends."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        stated = self.stored().keys()
        if len(sources := stated & {"template", "image", "snapshot"}) > 1:
            raise ValueError(f"give only one of {', '.join(sorted(sources))}")
        if self.snapshot and (fixed := stated & {"command", "args", "limits", "mounts"}):
            raise ValueError(f"a sandbox from a snapshot cannot be given {', '.join(sorted(fixed))}")
        if self.from_disk and not self.snapshot:
            raise ValueError("give from_disk only with a snapshot")
        if self.outputs and not stated & {"command", "args", "image", "snapshot"}:
            raise ValueError("give outputs only with a command, at whose end they are saved")
        if self.idle_after and self.host_ports:
            raise ValueError(
                "give no idle_after with host_ports, since a connection to one could not wake it"
            )
        if self.checkpoint_every and any(mount.volume for mount in self.mounts):
            raise ValueError("give no checkpoint_every with a volume, which cannot leave its node")
        folders = {(it.path, it.sub_path) for it in self.files_from}
        if has_duplicates([*(mount.path for mount in self.mounts), *(path for path, _ in folders)]):
            raise ValueError("two mounts have the same path")
        if sum(len(it.value or "") for it in self.env_from) > MAX_PROGRAM_BYTES:
            raise OverLimit(f"the values of env_from may hold at most {MAX_PROGRAM_BYTES} bytes")
        return self

    @property
    def references(self) -> set[Reference]:
        """The secrets and config maps that it names."""
        named = {it.reference for it in (*self.env_from, *self.files_from) if it.reference}
        return named | {Reference("Secret", name) for name in self.network.secrets}

    @property
    def takes_values(self) -> bool:
        """Whether its node must fetch more than its order."""
        return bool(self.env_from or self.files_from or self.expand_command or self.network.rules)

    @property
    def pins_a_version(self) -> bool:
        return self.template.partition(":")[2] not in ("", "latest")

    @property
    def looks_image_up(self) -> bool:
        """Whether the registry is asked what the image is now, also if it has been pulled before."""
        if not self.image or self.image_pull_policy:
            return bool(self.image) and self.image_pull_policy == "Always"
        return is_latest(self.image)

    def stored(self) -> dict[str, Any]:
        """What differs from the defaults, as JSON that validates again."""
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)


class NewSnapshot(Input):
    name: SnapshotName | None = Field(
        default=None, description="Unique in its project. By default, one is made up."
    )


class Rollback(Input):
    snapshot: SnapshotName
    from_disk: bool = Field(default=False, description="Boot from its disk, without its memory.")


class Fork(Input):
    count: Annotated[int, Field(strict=True, ge=1, le=MAX_FORKS)] = 1
    lifetime: Seconds | None = Field(
        default=None, description="By default its parent's, or what that has left if it is longer."
    )


class NewVolume(Input):
    name: Name
    project: Line | None = Field(default=None, description="By default, the token's.")
    labels: Labels = Field(default_factory=FrozenMap)
    size: VolumeSize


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
    allocatable_cap: NodeQuantities | None = Field(
        default=None,
        description="Lowers what the node offers, or adds extended resources. Replaces the last.",
    )


class NamedNodeChange(NodeChange):
    name: Name


class NewProject(Input):
    name: Line
    idle_after: Period | None = Field(default=None, description="For its new sandboxes that state none.")


class NewPriorityClass(Input):
    name: Name
    value: Annotated[int, Field(strict=True, ge=-(2**31), le=1_000_000_000)]
    global_default: bool = False
    preemption_policy: Literal["PreemptLowerPriority", "Never"] = "PreemptLowerPriority"
    terminate_if_pause_fails: bool = False
    description: Annotated[Text, Field(max_length=1000)] = ""


class NewProfile(Input):
    name: Name
    spec: ProfileSpec
