"""The objects of a scenario, sorted by kind."""

from dataclasses import dataclass, field

from apps.scheduling.engine.profiles import Profile, build_profile, load_profiles
from cubespec import manifests
from cubespec.manifests import Manifest
from cubespec.placement.base import resembling
from cubespec.profiles import ProfileSpec
from cubespec.resources import Resources

_REPLICATED = ("Deployment", "ReplicaSet", "StatefulSet")
_NAMESPACED = ("Pod", *_REPLICATED, "PodDisruptionBudget", "PersistentVolumeClaim")
_KINDS = (
    *_NAMESPACED,
    "Node",
    "NodeMetrics",
    "Namespace",
    "PriorityClass",
    "PersistentVolume",
    "SchedulerProfile",
)
_MAKERS_OF_PODS = ("DaemonSet", "Job", "CronJob", "ReplicationController")
_NO_BEARING = (
    "ConfigMap",
    "Secret",
    "Service",
    "ServiceAccount",
    "Ingress",
    "Role",
    "RoleBinding",
    "PodMetrics",
)


@dataclass
class Inventory:
    nodes: list[manifests.Node] = field(default_factory=list)
    usage: dict[str, Resources] = field(default_factory=dict)
    namespaces: dict[str, dict[str, str]] = field(default_factory=dict)
    # Together, because their order in the file is their order in the queue.
    workloads: list[manifests.Pod | manifests.Replicated] = field(default_factory=list)
    budgets: list[manifests.DisruptionBudget] = field(default_factory=list)
    priority_classes: dict[str, manifests.PriorityClass] = field(
        default_factory=lambda: {each.name: each for each in manifests.SYSTEM_PRIORITY_CLASSES}
    )
    volumes: dict[str, manifests.PersistentVolume] = field(default_factory=dict)
    volume_of_claim: dict[tuple[str, str], str] = field(default_factory=dict)
    profiles: dict[str, Profile] = field(default_factory=load_profiles)


def take_inventory(objects: list[Manifest]) -> Inventory:
    inventory = Inventory()
    lines: dict[tuple[str, str, str], int] = {}
    for manifest in objects:
        if manifest.kind in _NO_BEARING:
            continue
        if manifest.kind not in _KINDS:
            _pass_over(manifest)
            continue
        _add(inventory, manifest)
        identity = manifest.kind, manifest.namespace if manifest.kind in _NAMESPACED else "", manifest.name
        if identity in lines:
            problem = f"{manifest.kind} {manifest.name} is already defined on line {lines[identity]}"
            raise manifest.metadata["name"].error(problem)
        lines[identity] = manifest.root.line
    return inventory


def _add(inventory: Inventory, manifest: Manifest) -> None:
    match manifest.kind:
        case "Pod":
            inventory.workloads.append(manifests.read_pod(manifest))
        case "Node":
            inventory.nodes.append(node := manifests.read_node(manifest))
            if not node.allocatable:
                manifest.root["status"]["allocatable"].warn("is missing, so the node has no CPU or memory")
        case "NodeMetrics":
            inventory.usage[manifest.name] = manifests.read_resources(manifest.root["usage"])
        case "Namespace":
            inventory.namespaces[manifest.name] = manifest.labels
        case "PriorityClass":
            priority_class = manifests.read_priority_class(manifest)
            inventory.priority_classes[priority_class.name] = priority_class
        case "PodDisruptionBudget":
            inventory.budgets.append(manifests.read_budget(manifest))
        case "PersistentVolume":
            inventory.volumes[manifest.name] = manifests.read_persistent_volume(manifest)
        case "PersistentVolumeClaim":
            inventory.volume_of_claim[manifest.namespace, manifest.name] = manifest.root["spec"][
                "volumeName"
            ].text()
        case "SchedulerProfile":
            spec = manifest.root["spec"].required()
            with spec.blamed():
                inventory.profiles[manifest.name] = build_profile(manifest.name, spec.model(ProfileSpec))
        # A Deployment speaks for its ReplicaSets.
        case kind if kind != "ReplicaSet" or manifest.controller is None:
            inventory.workloads.append(manifests.read_replicated(manifest))


def _pass_over(manifest: Manifest) -> None:
    kind = manifest.root["kind"]
    if meant := resembling(manifest.kind, _KINDS, 0.85):
        raise kind.error(f"unknown kind {manifest.kind[:80]}; did you mean {meant}?")
    if manifest.kind in _MAKERS_OF_PODS:
        kind.warn(f"a {manifest.kind} makes no pods here; only those in the file count")
    else:
        kind.warn(f"{manifest.kind[:80]} is not simulated")
