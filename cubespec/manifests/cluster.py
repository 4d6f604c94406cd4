"""The kinds that describe the cluster that pods run in."""

from dataclasses import dataclass

from cubespec.labels import ZONE
from cubespec.manifests import known_fields
from cubespec.manifests.field import Field
from cubespec.manifests.objects import Manifest
from cubespec.manifests.pods import PREEMPTION_POLICIES, is_ready
from cubespec.manifests.requests import read_resources
from cubespec.placement import LabelSelector, NodeSelector, Taint, Taints
from cubespec.resources import Resources

_MAX_USER_PRIORITY = 1_000_000_000


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    allocatable: Resources
    ready: bool
    cordoned: bool
    # Sizes in bytes, under each name that an image has.
    images: dict[str, int]


@dataclass(frozen=True, slots=True)
class PriorityClass:
    name: str
    value: int
    global_default: bool = False
    preemption_policy: str = PREEMPTION_POLICIES[0]


@dataclass(frozen=True, slots=True)
class DisruptionBudget:
    source: Field
    name: str
    namespace: str
    selector: LabelSelector | None
    min_available: int | str | None
    max_unavailable: int | str | None
    # From the status, if it has one.
    allowed: int | None


@dataclass(frozen=True, slots=True)
class PersistentVolume:
    name: str
    zone: str | None
    affinity: NodeSelector | None


SYSTEM_PRIORITY_CLASSES = (
    PriorityClass("system-cluster-critical", 2_000_000_000),
    PriorityClass("system-node-critical", 2_000_001_000),
)


def read_node(manifest: Manifest) -> Node:
    spec = manifest.spec(known_fields.NODE_SPEC)
    status = manifest.root["status"].expect_keys(known_fields.NODE_STATUS)
    return Node(
        manifest.name,
        manifest.labels,
        taints=spec["taints"].model(Taints) if spec["taints"] else (),
        allocatable=read_resources(status["allocatable"] or status["capacity"]),
        ready=is_ready(status),
        cordoned=spec["unschedulable"].boolean(),
        images={
            name.text(): image["sizeBytes"].integer(low=0, high=2**63 - 1)
            for image in status["images"]
            for name in image["names"]
        },
    )


def read_priority_class(manifest: Manifest) -> PriorityClass:
    manifest.expect_keys(known_fields.PRIORITY_CLASS)
    root = manifest.root
    value = root["value"].required().integer()
    if value > _MAX_USER_PRIORITY and not manifest.name.startswith("system-"):
        raise root["value"].error(f"values above {_MAX_USER_PRIORITY} are kept for the system's own classes")
    policy = root["preemptionPolicy"].choice(PREEMPTION_POLICIES, PREEMPTION_POLICIES[0])
    return PriorityClass(manifest.name, value, root["globalDefault"].boolean(), policy)


def read_budget(manifest: Manifest) -> DisruptionBudget:
    spec, allowed = manifest.spec(known_fields.BUDGET_SPEC), manifest.root["status"]["disruptionsAllowed"]
    return DisruptionBudget(
        spec,
        manifest.name,
        manifest.namespace,
        selector=spec["selector"].model(LabelSelector) if spec["selector"] else None,
        min_available=spec["minAvailable"].share() if spec["minAvailable"] else None,
        max_unavailable=spec["maxUnavailable"].share() if spec["maxUnavailable"] else None,
        allowed=allowed.integer(low=0) if allowed else None,
    )


def read_persistent_volume(manifest: Manifest) -> PersistentVolume:
    required = manifest.root["spec"]["nodeAffinity"]["required"]
    affinity = required.model(NodeSelector) if required else None
    return PersistentVolume(manifest.name, manifest.labels.get(ZONE), affinity)
