"""Random clusters that use every kind of rule, built in the engine and in the reference side by side."""

from dataclasses import replace

from apps.scheduling.engine import Budget, Cluster, Workload, decide
from cubespec.labels import HOSTNAME, ZONE
from cubespec.placement import Affinity, HostPort, Taint, Toleration, TopologySpreadConstraint
from tests.engine.builders import MI, node, selector
from tests.engine.reference import World

NODES = [f"n{number}" for number in range(6)]
APPS = ["web", "db"]
NAMESPACES = ["default", "default", "default", "other"]
EFFECTS = ["NoSchedule", "PreferNoSchedule", "PreferNoSchedule", "NoExecute"]


def some(rng, chance, make, most=2):
    return tuple(make() for _ in range(rng.randint(1, most))) if rng.random() < chance else ()


def random_node(rng, name):
    return node(
        name,
        cpu=rng.choice([2, 3.5, 4]),
        memory=rng.choice(["2Gi", "3G", "4Gi"]),
        zone=rng.choice(["a", "a", "b", "b", "c", None]),
        labels={"size": str(rng.randint(1, 3))},
        more={"pods": rng.choice([3, 110]), "example.com/gpu": rng.choice([0, 2])},
        taints=some(rng, 0.3, lambda: Taint(key=rng.choice("xy"), effect=rng.choice(EFFECTS))),
        ready=rng.random() > 0.05,
        cordoned=rng.random() < 0.05,
        max_starting=rng.choice([None, None, 1]),
        max_vm_memory=rng.choice([None, 2048 * MI]),
    )


def random_selector(rng):
    operator = rng.choice(["In", "In", "NotIn", "Exists"])
    values = [] if operator == "Exists" else rng.sample(APPS, rng.randint(1, 2))
    return {"matchExpressions": [{"key": "app", "operator": operator, "values": values}]}


def random_term(rng):
    scope = [
        {"namespaces": ["other"]},
        {"namespaceSelector": {}},
        {"namespaceSelector": {"matchLabels": {"a": "b"}}},
    ]
    keys = [{"matchLabelKeys": ["track"]}, {"mismatchLabelKeys": ["track"]}]
    return {
        "topologyKey": rng.choice([HOSTNAME, ZONE]),
        "labelSelector": random_selector(rng),
        **rng.choice([{}, {}, {}, *scope]),
        **rng.choice([{}, {}, {}, *keys]),
    }


def random_node_term(rng):
    if rng.random() < 0.3:
        return {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": [rng.choice(NODES)]}]}
    return {
        "matchExpressions": [
            {"key": "size", "operator": rng.choice(["In", "NotIn", "Gt", "Lt"]), "values": ["2"]}
        ]
    }


def random_affinity(rng):
    def between_pods():
        preferred = some(
            rng, 0.2, lambda: {"weight": rng.randint(1, 100), "podAffinityTerm": random_term(rng)}
        )
        return {"required": some(rng, 0.15, lambda: random_term(rng)), "preferred": preferred}

    terms = some(rng, 0.2, lambda: random_node_term(rng))
    to_nodes = {
        "required": {"nodeSelectorTerms": terms} if terms else None,
        "preferred": some(
            rng, 0.2, lambda: {"weight": rng.randint(1, 100), "preference": random_node_term(rng)}
        ),
    }
    return Affinity(node_affinity=to_nodes, pod_affinity=between_pods(), pod_anti_affinity=between_pods())


def random_spread(rng):
    return tuple(
        TopologySpreadConstraint(
            max_skew=rng.choice([1, 1, 2]),
            topology_key=key,
            when_unsatisfiable=when,
            label_selector=random_selector(rng),
            min_domains=rng.choice([None, None, 3]) if when == "DoNotSchedule" else None,
            node_affinity_policy=rng.choice(["Honor", "Ignore"]),
            node_taints_policy=rng.choice(["Honor", "Ignore"]),
            match_label_keys=some(rng, 0.2, lambda: "track", 1),
        )
        for key in (HOSTNAME, ZONE)
        for when in ("DoNotSchedule", "ScheduleAnyway")
        if rng.random() < 0.2
    )


def random_workload(rng, key, **fields):
    requests = {"cpu": rng.choice([0, 250, 1000, 2000]), "memory": rng.choice([0, 300, 1024]) * MI}
    requests = {name: amount for name, amount in requests.items() if rng.random() > 0.1}
    address = rng.choice(["0.0.0.0", "10.0.0.1", "10.0.0.2"])
    return Workload(
        key,
        key,
        namespace=rng.choice(NAMESPACES),
        labels={"app": rng.choice(APPS), **rng.choice([{}, {"track": "a"}, {"track": "b"}])},
        requests=requests | ({"example.com/gpu": 1} if rng.random() < 0.1 else {}),
        vm_memory=rng.choice([0, 512, 1024]) * MI,
        priority=rng.choice([-5, 0, 0, 10, 100]),
        node_selector={ZONE: "a"} if rng.random() < 0.1 else {},
        affinity=random_affinity(rng),
        tolerations=some(rng, 0.4, lambda: Toleration(key=rng.choice("xy"), operator="Exists")),
        spread=random_spread(rng),
        host_ports=some(rng, 0.15, lambda: HostPort(host_port=80, container_port=80, host_ip=address), 1),
        avoid_nodes=some(rng, 0.1, lambda: rng.choice(NODES)),
        start_time=rng.random(),
        **fields,
    )


def change_something(rng, cluster, world):
    name, key, roll = rng.choice(NODES), f"w{rng.randrange(16)}", rng.random()
    if roll < 0.15:
        world.nodes[name] = random_node(rng, name)
        cluster.set_node(world.nodes[name])
    elif roll < 0.2:
        world.nodes.pop(name, None)
        cluster.remove_node(name)
    elif roll < 0.3:
        world.workloads.pop(key, None)
        cluster.remove_workload(key)
    elif roll < 0.35:
        namespace = rng.choice(NAMESPACES)
        world.namespaces[namespace] = rng.choice([{}, {"a": "b"}])
        cluster.set_namespace(namespace, world.namespaces[namespace])
    elif roll < 0.4:
        world.budgets = [
            Budget(app, "default", selector(app), rng.randint(0, 1)) for app in APPS[: rng.randint(0, 2)]
        ]
        cluster.set_budgets(world.budgets)
    elif roll < 0.52:
        world.workloads[key] = random_workload(rng, key, nominated_node=name)
        cluster.set_workload(world.workloads[key])
    else:
        flags = {"starting": rng.random() < 0.15, "terminating": rng.random() < 0.1}
        world.workloads[key] = random_workload(rng, key, node=name, **flags)
        cluster.set_workload(world.workloads[key])


def random_world(rng):
    world = World({name: random_node(rng, name) for name in NODES[: rng.randint(2, 6)]})
    cluster = Cluster(world.nodes.values())
    for _ in range(25):
        change_something(rng, cluster, world)
    return cluster, world


def answers(cluster, probes):
    """What the cluster says to some workloads: equal before and after anything that must not change it."""
    decisions = [decide(cluster, replace(probe, priority=-10)) for probe in probes]
    return [(each.scores, each.feasible, each.message) for each in decisions]
