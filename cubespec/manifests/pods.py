"""Pods, and the kinds that keep several copies of one."""

from dataclasses import dataclass

from pydantic import ValidationError

from cubespec.labels import validate_name
from cubespec.manifests import known_fields
from cubespec.manifests.field import Field
from cubespec.manifests.objects import Manifest
from cubespec.manifests.requests import PodRequests, is_sidecar, read_pod_requests
from cubespec.placement import (
    Affinity,
    HostPort,
    LabelSelector,
    Toleration,
    Tolerations,
    TopologySpreadConstraint,
    TopologySpreadConstraints,
)
from cubespec.profiles import DEFAULT_PROFILE

PREEMPTION_POLICIES = ("PreemptLowerPriority", "Never")
MAX_REPLICAS = 150_000


@dataclass(frozen=True, slots=True)
class PodSpec:
    """The parts of a pod's spec that bear on where it runs."""

    source: Field
    requests: PodRequests
    images: tuple[str, ...]
    node_name: str | None
    node_selector: dict[str, str]
    affinity: Affinity | None
    tolerations: tuple[Toleration, ...]
    spread: tuple[TopologySpreadConstraint, ...]
    host_ports: tuple[HostPort, ...]
    claims: tuple[str, ...]
    gates: tuple[str, ...]
    scheduler_name: str
    priority_class: str
    # A pod from a live cluster already has these two from its class.
    priority: int | None
    preemption_policy: str | None


@dataclass(frozen=True, slots=True)
class Pod:
    name: str
    namespace: str
    labels: dict[str, str]
    spec: PodSpec
    controller: tuple[str, str] | None = None
    created: float | None = None
    started: float | None = None
    nominated_node: str | None = None
    ready: bool = True
    finished: bool = False
    terminating: bool = False


@dataclass(frozen=True, slots=True)
class Replicated:
    """A Deployment, a ReplicaSet or a StatefulSet."""

    kind: str
    name: str
    namespace: str
    replicas: int
    selector: LabelSelector
    labels: dict[str, str]
    spec: PodSpec

    def owns(self, pod: Pod) -> bool:
        if pod.namespace != self.namespace or not self.selector.matches(pod.labels):
            return False
        if pod.controller is None or pod.controller == (self.kind, self.name):
            return True
        # A Deployment's pods belong to a ReplicaSet that is named after it, with a hash.
        kind, name = pod.controller
        return (self.kind, kind, name.rpartition("-")[0]) == ("Deployment", "ReplicaSet", self.name)


def read_pod(manifest: Manifest) -> Pod:
    spec, status = manifest.spec(known_fields.POD_SPEC), manifest.root["status"]
    return Pod(
        manifest.name,
        manifest.namespace,
        manifest.labels,
        read_pod_spec(spec),
        controller=manifest.controller,
        created=manifest.metadata["creationTimestamp"].timestamp(),
        started=status["startTime"].timestamp(),
        nominated_node=status["nominatedNodeName"].text() or None,
        ready=is_ready(status),
        finished=status["phase"].text() in ("Succeeded", "Failed"),
        terminating=bool(manifest.metadata["deletionTimestamp"]),
    )


def read_replicated(manifest: Manifest) -> Replicated:
    spec = manifest.spec(known_fields.REPLICATED_SPEC)
    template = spec["template"].required().expect_keys(known_fields.POD_TEMPLATE)
    labels = template["metadata"].expect_keys(known_fields.METADATA)["labels"].labels()
    selector: LabelSelector = spec["selector"].required().model(LabelSelector)
    if not selector.requirements() or not selector.matches(labels):
        raise spec["selector"].error("must select the template's labels, and cannot be empty")
    replicas = spec["replicas"].integer(1, low=0, high=MAX_REPLICAS)
    pod_spec = read_pod_spec(template["spec"].expect_keys(known_fields.POD_SPEC))
    return Replicated(manifest.kind, manifest.name, manifest.namespace, replicas, selector, labels, pod_spec)


def read_pod_spec(spec: Field) -> PodSpec:
    containers = [each.expect_keys(known_fields.CONTAINER) for each in spec["containers"]]
    inits = [each.expect_keys(known_fields.CONTAINER) for each in spec["initContainers"]]
    if not containers:
        raise spec["containers"].error("a pod needs at least one container")
    lasting = [*containers, *filter(is_sidecar, inits)]
    host_network = spec["hostNetwork"].boolean()
    ports = [read_host_port(port, host_network) for container in lasting for port in container["ports"]]
    claims = [volume["persistentVolumeClaim"]["claimName"].text() for volume in spec["volumes"]]
    spread, policy = spec["topologySpreadConstraints"], spec["preemptionPolicy"]
    return PodSpec(
        source=spec,
        requests=read_pod_requests(spec),
        images=tuple(container["image"].text() for container in containers + inits),
        node_name=spec["nodeName"].parsed(validate_name) if spec["nodeName"].text() else None,
        node_selector=spec["nodeSelector"].labels(),
        affinity=spec["affinity"].model(Affinity) if spec["affinity"] else None,
        tolerations=spec["tolerations"].model(Tolerations) if spec["tolerations"] else (),
        spread=spread.model(TopologySpreadConstraints) if spread else (),
        host_ports=tuple(port for port in ports if port),
        claims=tuple(claim for claim in claims if claim),
        gates=tuple(gate["name"].text() for gate in spec["schedulingGates"]),
        scheduler_name=spec["schedulerName"].text() or DEFAULT_PROFILE,
        priority_class=spec["priorityClassName"].text(),
        priority=spec["priority"].integer() if spec["priority"] else None,
        preemption_policy=policy.choice(PREEMPTION_POLICIES, PREEMPTION_POLICIES[0]) if policy else None,
    )


def is_ready(status: Field) -> bool:
    """A hand-written object reports no conditions, and is taken to be ready."""
    return all(
        each["status"].text() == "True" for each in status["conditions"] if each["type"].text() == "Ready"
    )


def read_host_port(port: Field, host_network: bool) -> HostPort | None:
    port.expect_keys(known_fields.PORT)
    inside = port["containerPort"].required().integer(low=1, high=65535)
    outside = port["hostPort"].integer(low=0, high=65535) or (inside if host_network else 0)
    if not outside:
        return None
    protocol = port["protocol"].choice(("TCP", "UDP", "SCTP"), "TCP")
    fields = {
        "hostPort": outside,
        "containerPort": inside,
        "protocol": protocol,
        "hostIP": port["hostIP"].text(),
    }
    try:
        return HostPort.model_validate(fields)
    except ValidationError:
        raise port["hostIP"].error("is not an IP address") from None
