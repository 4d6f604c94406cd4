"""Short ways to write nodes, workloads and rules."""

from random import Random

from apps.scheduling.engine import Node, Workload, decide
from cubespec.labels import HOSTNAME, ZONE
from cubespec.placement import Affinity, LabelSelector, PodAffinity, PodAffinityTerm, TopologySpreadConstraint
from cubespec.resources import parse_resources

MI = 2**20


def node(name, cpu=4, memory="8Gi", zone=None, labels=None, more=None, **fields):
    labels = {HOSTNAME: name, **({ZONE: zone} if zone else {}), **(labels or {})}
    return Node(
        name, labels, allocatable=parse_resources({"cpu": cpu, "memory": memory, **(more or {})}), **fields
    )


def workload(name="new", cpu=0, memory=0, app=None, labels=None, more=None, **fields):
    labels = {**({"app": app} if app else {}), **(labels or {})}
    requests = parse_resources({"cpu": cpu, "memory": memory, **(more or {})})
    return Workload(name, name, labels=labels, requests=requests, **fields)


def selector(app):
    return LabelSelector(match_labels={"app": app})


def term(app, key=HOSTNAME, **fields):
    return PodAffinityTerm(topology_key=key, label_selector=selector(app), **fields)


def near(*terms):
    return Affinity(pod_affinity=PodAffinity(required=terms))


def away_from(*terms):
    return Affinity(pod_anti_affinity=PodAffinity(required=terms))


def spread(app, key=ZONE, max_skew=1, when="DoNotSchedule", **fields):
    return (
        TopologySpreadConstraint(
            max_skew=max_skew,
            topology_key=key,
            when_unsatisfiable=when,
            label_selector=selector(app),
            **fields,
        ),
    )


def on_nodes(*terms):
    required = {"nodeSelectorTerms": terms}
    return Affinity.model_validate(
        {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    )


def feasible(cluster, new):
    return decide(cluster, new).feasible


def victims(decision):
    return sorted(victim.name for victim in decision.victims)


def place_all(cluster, workloads, profile):
    rng = Random(0)
    return [cluster.bind(each, decide(cluster, each, profile, rng=rng).node).node for each in workloads]
