"""Does for manifests what the API server and its controllers do before the scheduler sees them."""

import math
from collections import Counter
from dataclasses import dataclass, replace

from apps.scheduling.engine.budgets import Budget, disruptions_allowed
from apps.scheduling.engine.model import Node, Volume, Workload
from apps.scheduling.engine.profiles import Profile
from apps.scheduling.engine.simulation.inventory import Inventory, take_inventory
from apps.scheduling.engine.simulation.replicas import expand
from apps.scheduling.engine.view.cluster import Cluster
from cubespec import manifests
from cubespec.labels import HOSTNAME
from cubespec.manifests import Manifest, Pod, PodSpec, PriorityClass
from cubespec.placement import LabelSelector
from cubespec.placement.base import advise


@dataclass(frozen=True)
class Scenario:
    cluster: Cluster
    # By priority, then age, then place in the file.
    pending: list[Workload]
    profiles: dict[str, Profile]
    # The scheduling gates of the workloads that have any, by key.
    gates: dict[str, tuple[str, ...]]


def build_scenario(objects: list[Manifest]) -> Scenario:
    """Raises ManifestError."""
    inventory = take_inventory(objects)
    cluster = Cluster(_node(node, inventory) for node in inventory.nodes)
    for name, labels in inventory.namespaces.items():
        cluster.set_namespace(name, labels)

    pods = [(pod, _workload(pod, siblings, inventory)) for pod, siblings in expand(inventory.workloads)]
    pods = [(pod, workload) for pod, workload in pods if workload.node or not pod.terminating]
    for pod, workload in pods:
        cluster.set_workload(workload)
        if workload.node and not cluster.node(workload.node):
            pod.spec.source["nodeName"].warn(f"there is no node {workload.node}, so {pod.name} is left out")
    _set_budgets(cluster, inventory.budgets, pods)

    waiting = [(pod, workload) for pod, workload in pods if workload.node is None]
    waiting.sort(key=lambda pair: (-pair[1].priority, pair[0].created or math.inf))
    gates = {workload.key: pod.spec.gates for pod, workload in waiting if pod.spec.gates}
    return Scenario(cluster, [workload for _, workload in waiting], inventory.profiles, gates)


def _node(node: manifests.Node, inventory: Inventory) -> Node:
    return Node(
        node.name,
        # Every real node has this label, and without it a rule over hosts would silently not apply.
        labels={HOSTNAME: node.name, **node.labels},
        taints=node.taints,
        allocatable=node.allocatable,
        ready=node.ready,
        cordoned=node.cordoned,
        templates=node.images,
        usage=inventory.usage.get(node.name, {}),
    )


def _workload(pod: Pod, siblings: LabelSelector | None, inventory: Inventory) -> Workload:
    spec = pod.spec
    priority_class = _priority_class(spec, inventory.priority_classes)
    template, *other_templates = map(_tagged, spec.images)
    names = [inventory.volume_of_claim.get((pod.namespace, claim), "") for claim in spec.claims]
    volumes = [inventory.volumes[name] for name in names if name in inventory.volumes]
    return Workload(
        key=f"{pod.namespace}/{pod.name}",
        name=pod.name,
        namespace=pod.namespace,
        labels=pod.labels,
        requests=spec.requests.stated,
        scored_requests=spec.requests.scored,
        priority=priority_class.value if spec.priority is None else spec.priority,
        preemption_policy=spec.preemption_policy or priority_class.preemption_policy,
        scheduler_name=spec.scheduler_name,
        node_selector=spec.node_selector,
        affinity=spec.affinity,
        tolerations=spec.tolerations,
        spread=spec.spread,
        siblings=siblings,
        host_ports=spec.host_ports,
        volumes=tuple(Volume(each.name, zone=each.zone, affinity=each.affinity) for each in volumes),
        template=template,
        other_templates=tuple(other_templates),
        node=spec.node_name,
        nominated_node=pod.nominated_node,
        terminating=pod.terminating,
        start_time=pod.started,
    )


def _priority_class(spec: PodSpec, classes: dict[str, PriorityClass]) -> PriorityClass:
    if spec.priority_class in classes:
        return classes[spec.priority_class]
    # A pod from a live cluster carries its priority, so its class need not be in the file.
    if spec.priority is not None:
        return PriorityClass("", spec.priority)
    if spec.priority_class:
        problem = (
            f"there is no PriorityClass {spec.priority_class[:80]}; {advise(spec.priority_class, classes)}"
        )
        raise spec.source["priorityClassName"].error(problem)
    defaults = [each for each in classes.values() if each.global_default]
    return min(defaults, key=lambda each: each.value, default=PriorityClass("", 0))


def _tagged(image: str) -> str:
    return image if image.rfind(":") > image.rfind("/") else f"{image}:latest"


def _set_budgets(
    cluster: Cluster, specs: list[manifests.DisruptionBudget], pods: list[tuple[Pod, Workload]]
) -> None:
    """A budget with no status gets the one that the disruption controller would give it."""
    budgets = [Budget(spec.name, spec.namespace, spec.selector, 0) for spec in specs]
    cluster.set_budgets(budgets)
    expected: Counter[tuple[str, str]] = Counter()
    healthy: Counter[tuple[str, str]] = Counter()
    for pod, workload in pods:
        for budget in cluster.budgets_over(workload) if not pod.terminating else ():
            expected[budget.key] += 1
            healthy[budget.key] += pod.ready and workload.node is not None
    for index, (spec, budget) in enumerate(zip(specs, budgets, strict=True)):
        with spec.source.blamed():
            allowed = disruptions_allowed(
                healthy=healthy[budget.key],
                expected=expected[budget.key],
                min_available=spec.min_available,
                max_unavailable=spec.max_unavailable,
            )
        budgets[index] = replace(budget, allowed=allowed if spec.allowed is None else spec.allowed)
    cluster.set_budgets(budgets)
