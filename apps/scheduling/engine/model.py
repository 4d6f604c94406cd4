"""The plain data that the engine is given. It keeps the mappings in them: do not change those later."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from apps.scheduling.engine.arrays import UNLIMITED
from apps.scheduling.engine.terms import Labels, Term, resolve_terms
from cubespec.placement import (
    Affinity,
    FrozenMap,
    HostPort,
    LabelSelector,
    NodeSelector,
    Taint,
    Toleration,
    TopologySpreadConstraint,
)
from cubespec.platforms import Support, VmPlatform
from cubespec.profiles import DEFAULT_PROFILE

IDLE = -(2**31) - 1  # Below every priority.
SPARED = 2**31 - 1  # Above every priority. One that has it is nobody's victim for now.
_EMPTY: FrozenMap[Any] = FrozenMap()


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    labels: Labels = _EMPTY
    taints: tuple[Taint, ...] = ()
    # A resource that is not listed is 0, except `pods`, which is then unlimited.
    allocatable: Mapping[str, int] = _EMPTY
    ready: bool = True
    cordoned: bool = False
    architecture: str = ""
    accelerator: str = ""
    platform: str = ""
    # The size in bytes of each template that the node has cached.
    templates: Mapping[str, int] = _EMPTY
    # The clones that it has ready, by template and VM memory.
    spares: Mapping[tuple[str, int], int] = field(default_factory=dict)
    usage: Mapping[str, int] = _EMPTY
    max_starting: int | None = None
    max_vm_memory: int | None = None
    # With none, it loads only the state of a VM that had its `platform`.
    support: Support | None = None
    saturated: bool = False  # Its CPU is, so it takes no new starts for now.


@dataclass(frozen=True, slots=True)
class Volume:
    """Where a workload's volume can be reached from."""

    name: str
    node: str | None = None
    zone: str | None = None
    affinity: NodeSelector | None = None
    exists: bool = True


@dataclass(frozen=True, slots=True)
class Workload:
    key: str
    name: str
    namespace: str = "default"
    labels: Labels = _EMPTY
    requests: Mapping[str, int] = _EMPTY
    # What scores count, where that differs from `requests`: pods with several containers.
    scored_requests: Mapping[str, int] = _EMPTY
    vm_memory: int = 0
    priority: int = 0
    preemption_policy: str = "PreemptLowerPriority"
    scheduler_name: str = DEFAULT_PROFILE

    required_node: str | None = None
    node_selector: Labels = _EMPTY
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    spread: tuple[TopologySpreadConstraint, ...] = ()
    # Selects the other replicas of its set, which spread by default when `spread` is empty.
    siblings: LabelSelector | None = None
    host_ports: tuple[HostPort, ...] = ()
    volumes: tuple[Volume, ...] = ()
    template: str = ""
    # The images of a pod's further containers.
    other_templates: tuple[str, ...] = ()
    # Empty means that any will do.
    architecture: str = ""
    accelerators: Collection[str] = ()
    # Of a paused sandbox: the description of its VM's platform, and the node that it left.
    platform: str = ""
    paused_on: str = ""
    avoid_nodes: Collection[str] = ()

    node: str | None = None
    nominated_node: str | None = None
    starting: bool = False
    terminating: bool = False
    # Seconds since the epoch; None until it has started.
    start_time: float | None = None
    # The whole of `platform`, which the first format of saved state does not record.
    saved_platform: VmPlatform | None = None
    # Only `paused_on` has its state so far.
    is_uploading: bool = False
    # Set if it is idle: about the bytes that a pause would write.
    idle_cost: int | None = None
    # False if an eviction ends it. Then it is not evicted for fairness, a time slice or a move.
    is_pausable: bool = True
    # Whether it is expected to end by itself, so that a gang can wait for its room.
    is_finite: bool = False
    # Its place among those of its priority, in seconds since the epoch.
    arrived: float = 0
    # What its last pause and resume took together.
    switch_seconds: float | None = None
    gang: str = ""
    # Its nomination holds room that its gang waits for, and not room that was made for it.
    reserves: bool = False
    # While a gang is planned: the CPU and memory of its members that have no node yet.
    gang_needs: tuple[int, int] | None = None

    terms: tuple[Term, ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        terms = resolve_terms(self.affinity, self.namespace, self.labels) if self.affinity else ()
        object.__setattr__(self, "terms", terms)

    def request(self, resource: str) -> int:
        return bounded(self.requests.get(resource, 0))

    @property
    def may_preempt(self) -> bool:
        return self.preemption_policy != "Never"

    @property
    def standing(self) -> int:
        """Its priority as a victim. An idle one gives way to anyone."""
        return self.priority if self.idle_cost is None else IDLE

    @property
    def evicts_below(self) -> int:
        """One that is tied to a node only for a moment disturbs nobody there who is busy."""
        return self.priority if self.may_preempt and not self.is_uploading else IDLE + 1


def as_waiting(workload: Workload, **changes: Any) -> Workload:
    """As it will be once it has left its node."""
    left = replace(workload, node=None, nominated_node=None, starting=False, terminating=False)
    return replace(left, start_time=None, idle_cost=None, **changes)


def bounded(amount: int) -> int:
    """The amount, cut down to something that arrays can add up but that still fits no node."""
    return amount if amount <= UNLIMITED else UNLIMITED + 1
