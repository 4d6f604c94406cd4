"""Sums over the workloads of each node: all that a rule can know about what is already placed.

Because they are sums, one workload's arrival or departure updates them in constant time, and "this
node without those workloads" is a subtraction. That is how preemption reruns the same filters.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

from apps.scheduling.engine.model import Workload, bounded
from apps.scheduling.engine.terms import EVERYONE, Anchor, Namespaces, Selector, Tag, Term, label_tags
from cubespec.placement import HostPort
from cubespec.resources import ASSUMED_REQUESTS, CPU, MEMORY, PODS


def tags_of(workload: Workload) -> list[Tag]:
    tags = label_tags(workload.namespace, workload.labels)
    tags += [("resource", name) for name in workload.requests if name not in ASSUMED_REQUESTS]
    if workload.host_ports:
        tags += {("port", port.host_port) for port in workload.host_ports}
    if workload.terms:
        tags += set(workload.terms)
    return tags


class Tally(ABC):
    """Subclasses are frozen dataclasses: equal tallies share one array."""

    __slots__ = ()

    @abstractmethod
    def weigh(self, workload: Workload, namespaces: Namespaces) -> int:
        """What the workload adds to its node's sum."""

    def anchors(self) -> Iterable[Anchor]:
        """Ways to find every workload that may weigh anything; the narrowest is used."""
        return ((EVERYONE,),)

    def reads_namespace_labels(self) -> bool:
        return False


@dataclass(frozen=True, slots=True)
class Requested(Tally):
    resource: str

    def weigh(self, workload: Workload, namespaces: Namespaces) -> int:
        return 1 if self.resource == PODS else bounded(workload.requests.get(self.resource, 0))

    def anchors(self) -> Iterable[Anchor]:
        common = self.resource in (CPU, MEMORY, PODS)
        return ((EVERYONE if common else ("resource", self.resource),),)


@dataclass(frozen=True, slots=True)
class Scored(Requested):
    """Requests as scores count them, so that workloads that request nothing still spread."""

    def weigh(self, workload: Workload, namespaces: Namespaces) -> int:
        if self.resource == PODS:
            return 1
        stated = workload.requests.get(self.resource, ASSUMED_REQUESTS.get(self.resource, 0))
        return bounded(workload.scored_requests.get(self.resource, stated))


@dataclass(frozen=True, slots=True)
class VmMemory(Tally):
    def weigh(self, workload: Workload, namespaces: Namespaces) -> int:
        return bounded(workload.vm_memory)


@dataclass(frozen=True, slots=True)
class PortUsers(Tally):
    port: HostPort

    def weigh(self, workload: Workload, namespaces: Namespaces) -> int:
        return any(self.port.conflicts_with(port) for port in workload.host_ports)

    def anchors(self) -> Iterable[Anchor]:
        return ((("port", self.port.host_port),),)


@dataclass(frozen=True, slots=True)
class Selected(Tally):
    """Workloads that every one of the selectors selects."""

    selectors: tuple[Selector, ...]
    count_terminating: bool = True

    def weigh(self, workload: Workload, namespaces: Namespaces) -> int:
        return (self.count_terminating or not workload.terminating) and all(
            selector.selects(workload.namespace, workload.labels, namespaces) for selector in self.selectors
        )

    def anchors(self) -> Iterable[Anchor]:
        return [anchor for selector in self.selectors for anchor in selector.anchors()]

    def reads_namespace_labels(self) -> bool:
        return any(selector.namespace_requirements for selector in self.selectors)


@dataclass(frozen=True, slots=True)
class Holders(Tally):
    """Workloads that have this rule."""

    term: Term

    def weigh(self, workload: Workload, namespaces: Namespaces) -> int:
        return workload.terms.count(self.term)

    def anchors(self) -> Iterable[Anchor]:
        return ((self.term,),)


@dataclass(frozen=True, slots=True)
class _Part(Tally):
    whole: Tally

    def anchors(self) -> Iterable[Anchor]:
        return self.whole.anchors()

    def reads_namespace_labels(self) -> bool:
        return self.whole.reads_namespace_labels()


@dataclass(frozen=True, slots=True)
class Starting(_Part):
    """The part of a tally that is due to workloads that are still starting."""

    def weigh(self, workload: Workload, namespaces: Namespaces) -> int:
        return self.whole.weigh(workload, namespaces) if workload.starting else 0


@dataclass(frozen=True, slots=True)
class Below(_Part):
    """The part of a tally that is due to workloads of lower priority."""

    priority: int

    def weigh(self, workload: Workload, namespaces: Namespaces) -> int:
        return self.whole.weigh(workload, namespaces) if workload.standing < self.priority else 0


@dataclass(frozen=True, slots=True)
class Finite(_Part):
    """The part of a tally that is due to workloads that will leave by themselves, or when asked."""

    def weigh(self, workload: Workload, namespaces: Namespaces) -> int:
        leaves = workload.is_finite or workload.terminating or workload.idle_cost is not None
        return self.whole.weigh(workload, namespaces) if leaves else 0


HEADCOUNT = Requested(PODS)
