"""What nodes and the control plane say to each other. A node is half trusted, so everything is bounded."""

import hashlib
import json
import ssl
from enum import StrEnum
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from cubespec.labels import validate_labels
from cubespec.network import NetworkPolicy
from cubespec.placement import HostPorts
from cubespec.placement.base import Name
from cubespec.platforms import Accelerator as Accelerator
from cubespec.platforms import Support, VmPlatform
from cubespec.probes import Lifecycle, Probe, Probes
from cubespec.qos import QoS
from cubespec.version import FIRST_RELEASE

PROTOCOL_VERSION = 4
PROTOCOL_WITH_SECRETS = 3  # It also brought private networks and lifecycle hooks.
PROTOCOL_WITH_LAYERS = 4  # It also brought held states, idleness, checkpoints and outputs.
OLDEST_PROTOCOL = 1  # Nodes are upgraded after their control plane, and go on working meanwhile.
STATE_FORMAT = 3
MAX_STATE_PARTS = 2000
TEMPLATE_FORMAT = 2  # It has layers, and its nodes can run cached steps. A version without layers keeps 1.
MAX_LAYERS = 32  # Above a template's image.
PROTOCOL_HEADER = "CubeWeb-Protocol"
OFFSET_HEADER = "CubeWeb-Offset"  # Where in its file a transfer begins, or may.
MAX_MESSAGE = 4000
KEPT_HOSTS = 100


def _storable(text: str) -> str:
    return text.replace("\0", "").encode(errors="replace").decode()


Word = Annotated[str, Field(max_length=253), AfterValidator(_storable)]
Text = Annotated[str, AfterValidator(lambda text: _storable(text)[-MAX_MESSAGE:])]
Amount = Annotated[int, Field(ge=0, lt=1 << 60)]
Amounts = Annotated[dict[Word, Amount], Field(max_length=64)]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Identifier = Annotated[str, Field(pattern=r"^[a-z0-9]{1,40}$")]
Pressure = Literal["memory", "ephemeral-storage"]
Version = Annotated[str, Field(pattern=r"^[0-9A-Za-z.+-]{0,40}$")]
Layers = Annotated[tuple[Digest, ...], Field(max_length=MAX_LAYERS)]  # The lowest is first.


class Message(BaseModel):
    # Unknown fields are ignored, so that either side can gain one within a protocol version.
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class StartSpec(Message):
    """What runs in a template before its snapshot."""

    command: list[str]
    env: dict[str, str]
    user: str
    workdir: str
    readiness: Probe | None
    timeout: float
    project_id: int | None = None  # So that no two projects share what it leaves in memory.


class TemplateSpec(Message):
    format: int = 1
    name: Word
    image: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9.-]*$")]  # `base`, or a digest.
    limits: Amounts
    start: StartSpec | None = None
    layers: Layers = ()

    @property
    def images(self) -> tuple[str, ...]:
        return self.image, *self.layers

    @property
    def key(self) -> str:
        """The same for all whose snapshots of one size are alike."""
        start = self.start and json.dumps(self.start.model_dump(exclude_defaults=True), sort_keys=True)
        return hashlib.sha256(" ".join([self.name, *self.images, str(start)]).encode()).hexdigest()[:16]


def _certificate(text: str) -> str:
    try:
        der = ssl.PEM_cert_to_DER_cert(text)
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=der)
    except (ValueError, ssl.SSLError):
        raise ValueError("is not a certificate in PEM") from None
    return ssl.DER_cert_to_PEM_cert(der)


Certificate = Annotated[str, Field(max_length=4096), AfterValidator(_certificate)]


class Application(Message):
    """To join."""

    name: Name
    certificate: Certificate


class Admission(Message):
    name: Name
    token: str


class Registration(Message):
    protocol: int
    architecture: Word
    accelerator: Accelerator
    accelerator_reason: Text
    hypervisor: Word
    software_version: Version = FIRST_RELEASE
    platform: Word  # Of its new VMs.
    support: Support | None = None  # With none, it loads only saved state that has the same `platform`.
    cpu_notice: Text = ""
    labels: Annotated[dict[str, str], Field(max_length=64), AfterValidator(validate_labels)]
    capacity: Amounts
    allocatable: Amounts
    vm_memory_cap: Amount
    max_starts: Annotated[int, Field(ge=1, le=10_000)]
    cpu_enforcement: Text
    address: Annotated[str, Field(pattern=r"^[0-9a-f.:]{0,45}$")] = ""  # Of its host ports.
    gateway: Word
    gateway_secret: Word


class Welcome(Message):
    heartbeat_seconds: float
    prepare: list[TemplateSpec]


class SnapshotState(StrEnum):
    BUILDING = "Building"
    READY = "Ready"
    FAILED = "Failed"


class SnapshotStatus(Message):
    """One size of one template on one node."""

    template: Word
    key: Word = ""
    cpus: Amount
    memory: Amount
    disk: Amount
    state: SnapshotState
    message: Text = ""
    stored_bytes: Amount = 0
    boot_seconds: float | None = None
    spares: Amount = 0  # Clones of it that are ready to be claimed.

    @property
    def shape(self) -> tuple[str, int, int, int]:
        return self.key, self.cpus, self.memory, self.disk


class Consumption(NamedTuple):
    """Of one placement of a sandbox, so far. It travels as a list."""

    generation: Amount
    milliseconds: Amount  # That it ran.
    cpu_milliseconds: Amount
    mebibyte_seconds: Amount


class Heartbeat(Message):
    ready: bool = True
    usage: Amounts
    snapshots: Annotated[list[SnapshotStatus], Field(max_length=1000)]
    sandboxes: Annotated[dict[Identifier, Amounts], Field(max_length=10_000)] = {}  # What each VM uses.
    consumed: Annotated[dict[Identifier, Consumption], Field(max_length=10_000)] = {}
    volumes: Annotated[dict[Identifier, Amount], Field(max_length=10_000)] = {}  # The bytes that each takes.
    pressure: Annotated[list[Pressure], Field(max_length=2)] = []
    cpu_saturated: bool = False


class Goal(StrEnum):
    START = "start"
    RUN = "run"  # The control plane already knows that it started.
    PAUSE = "pause"
    STOP = "stop"
    KEEP_LOGS = "keep-logs"  # The control plane already knows that it ended.


class Assignment(Message):
    id: Identifier
    generation: int
    goal: Goal
    ready: bool = False  # This and the next are as the control plane knows them.
    is_idle: bool = False
    network_changes: int = 0


class PoolSpec(Message):
    template: TemplateSpec
    memory_request: Amount  # What each spare counts for.
    least: Amount
    most: Amount
    rehearses: bool = False  # Whether the image's own programs may be run in a spare.


class HeartbeatReply(Message):
    assignments: list[Assignment]
    deleted_volumes: list[Identifier] = []
    held: list[Identifier] = []  # The states that it has yet to upload.
    pools: list[PoolSpec] = []
    allocatable: Amounts = {}  # Within an operator's cap.
    trust: list[Digest] = []  # The fingerprints of the cluster's certificates, for a node that has joined.


class Trust(Message):
    """The certificates that a node accepts as the control plane's."""

    certificates: Annotated[list[Certificate], Field(min_length=1, max_length=3)]


class VolumeSpec(Message):
    id: Identifier
    size: Amount
    exists: bool  # Then a node that lacks it must not make an empty one.


class MountSpec(Message):
    path: str
    volume: VolumeSpec | None
    sub_path: str
    read_only: bool


class SandboxSpec(Message):
    name: str
    template: TemplateSpec
    command: list[str]
    env: dict[str, str]
    user: str
    workdir: str
    requests: Amounts
    limits: Amounts
    grace_period: float = 30
    is_pod: bool = False
    stop_signal: int = 15
    restart_policy: str = "Never"
    supplied_env: dict[str, str] = {}  # What it gets without asking. `env` wins.
    qos: QoS = QoS.BURSTABLE
    probes: Probes = Probes()
    mounts: list[MountSpec] = []
    network: NetworkPolicy = NetworkPolicy()
    host_ports: HostPorts = ()
    lifecycle: Lifecycle = Lifecycle()
    takes_values: bool = False  # Those of secrets and config maps, which are fetched apart from the order.
    project: str = ""
    project_id: int | None = None
    private_network: str = ""
    idle_after: float | None = None
    checkpoint_every: float | None = None
    outputs: list[str] = []
    keeps_results: bool = False  # Its logs and outputs go to the store when it ends.
    host_name: str = ""  # In place of its name.


class Base(Message):
    """The snapshot that a paused sandbox was cloned from, as files in the store."""

    image: Digest
    memory: Digest
    disk: Digest
    modules: Digest | None = None  # VMs of shape 2 have no such disk.
    layers: Layers = ()

    @property
    def images(self) -> tuple[str, ...]:
        return self.image, *self.layers

    @property
    def digests(self) -> set[str]:
        return {*self.images, self.memory, self.disk, *filter(None, [self.modules])}


class SavedState(Message):
    """Formats 1 and 2 of a paused sandbox in the store. `memory` and `disk` hold only changes."""

    format: Amount
    cpus: Annotated[int, Field(ge=1, le=64)]
    base: Base
    devices: Digest
    memory: Digest
    disk: Digest
    log: Digest
    previous_log: Digest | None = None
    platform: VmPlatform | None = None  # Format 1 has none.

    @property
    def own_digests(self) -> set[str]:
        return {self.devices, self.memory, self.disk, self.log, *filter(None, [self.previous_log])}


Digests = Annotated[tuple[Digest, ...], Field(max_length=MAX_STATE_PARTS)]


class LayeredState(Message):
    """Format 3. Its parts are compressed, and it shares most of them with the state before it."""

    format: Annotated[int, Field(ge=3, lt=1 << 30)]
    cpus: Annotated[int, Field(ge=1, le=64)]
    platform: VmPlatform
    base: Base
    machine: Digest  # The devices' state, and which page of the memory is where.
    memory_layers: Digests
    disk_layers: Digests  # The lowest is first.
    log: Digest | None = None
    previous_log: Digest | None = None

    @property
    def own_digests(self) -> set[str]:
        logs = filter(None, [self.log, self.previous_log])
        return {self.machine, *self.memory_layers, *self.disk_layers, *logs}


StoredState = LayeredState | SavedState


class HeldState(Message):
    """A state that is durable on its node, which has yet to upload it."""

    name: Identifier
    bytes: Amount
    platform: VmPlatform


class UploadEnd(Message):
    """With no state, the node no longer has the one that it was to upload."""

    state: LayeredState | None = None


class DigestList(Message):
    digests: Annotated[list[Digest], Field(max_length=2 * MAX_STATE_PARTS)]


class Order(Assignment):
    spec: SandboxSpec
    saved: StoredState | None = None  # What to start from.
    held: str = ""  # Or the name of a state that this node holds.
    saved_on: str = ""  # The description of its platform.
    from_disk: bool = False  # Boot from the saved disk, without the saved memory.
    pause: int = 0  # Rises with every pause that is asked for.
    uploads_behind: bool = False  # That pause is done once the state is durable on the node.
    keeps_running: bool = False  # It is for a snapshot.
    only_if_idle: bool = False
    lease_seconds: float | None = None  # Its guest stops by itself when its worker is silent for so long.
    grace_seconds: float = 0
    restarts_here: bool = False  # After this stop it starts again on this node.
    is_last: bool = False  # After this stop it has finished, and stays.
    is_requeued: bool = False  # After this stop it waits for a node, which may be this one.
    # Seconds of its node's silence after which it may start elsewhere: once it is known to run, and before.
    replaced_after: float | None = None
    start_replaced_after: float | None = None

    @property
    def has_state(self) -> bool:
        return bool(self.saved or self.held)


class Outcome(StrEnum):
    RUNNING = "running"
    REFUSED = "refused"  # No fault of the sandbox: another node, or a later try, may take it.
    START_FAILED = "start-failed"
    SAVED = "saved"
    CHECKPOINTED = "checkpointed"
    PAUSE_FAILED = "pause-failed"
    EXITED = "exited"
    LOST = "lost"
    STOPPED = "stopped"


class SavedOutput(Message):
    """A compressed stream of folder records. With a problem, it is missing or incomplete."""

    digest: Digest | None = None
    problem: Text = ""


class Results(Message):
    """What is left in the store of a run that has ended."""

    logs: dict[Literal["main", "previous", "console"], Digest] = {}  # Compressed. An empty one is left out.
    outputs: Annotated[list[SavedOutput], Field(max_length=64)] = []  # In the order of the sandbox's.


class Report(Message):
    generation: Amount
    outcome: Outcome
    reason: Annotated[str, Field(pattern=r"^[A-Za-z]{0,40}$")] = ""
    message: Text = ""
    exit_code: Annotated[int, Field(ge=0, le=255)] | None = None
    address: Annotated[str, Field(pattern=r"^[0-9a-f.:]{0,45}$")] = ""
    ready: bool = True
    is_from_pool: bool = False
    agent_version: Version = FIRST_RELEASE
    pause: Amount | None = None
    saved: StoredState | None = None
    held: HeldState | None = None
    results: Results | None = None
    is_unasked: bool = False  # Its main command had ended before its node was told to stop it.
    is_idle: bool = False
    unsaved_bytes: Amount = 0  # About what a pause of an idle one would write.
    consumed: Consumption | None = None


class Contact(Message):
    """A host that a guest tried to reach: its name if the guest had looked it up, or else its address."""

    host: Word
    is_refused: bool


class HostReport(Message):
    contacts: Annotated[list[Contact], Field(max_length=KEPT_HOSTS)]
