"""The rules once more, as slowly and plainly as they can be written, to compare the engine with."""

import math
from collections import Counter
from dataclasses import dataclass, field

from cubespec.labels import HOSTNAME

ASSUMED = {"cpu": 100, "memory": 200 * 2**20}


@dataclass
class World:
    nodes: dict = field(default_factory=dict)
    workloads: dict = field(default_factory=dict)
    namespaces: dict = field(default_factory=dict)
    budgets: list = field(default_factory=list)

    def placed(self):
        return [(it, self.nodes[it.node]) for it in self.workloads.values() if it.node in self.nodes]

    def selects(self, term, owner, other):
        if term.namespace_selector is None:
            visible = other.namespace in (term.namespaces or [owner.namespace])
        else:
            labels = self.namespaces.get(other.namespace, {})
            visible = other.namespace in term.namespaces or term.namespace_selector.matches(labels)
        return visible and matches(term, owner, other)


def matches(rule, owner, other):
    same = [key for key in rule.match_label_keys if key in owner.labels]
    different = [key for key in getattr(rule, "mismatch_label_keys", ()) if key in owner.labels]
    return (
        rule.label_selector is not None
        and rule.label_selector.matches(other.labels)
        and all(other.labels.get(key) == owner.labels[key] for key in same)
        and all(other.labels.get(key) != owner.labels[key] for key in different)
    )


def rules(workload, part, strength):
    found = getattr(workload.affinity, part, None)
    return getattr(found, strength) if found else ()


def together(one, other, key):
    return key in one.labels and one.labels[key] == other.labels.get(key)


def untolerated(new, node, *effects):
    return [
        t for t in node.taints if t.effect in effects and not any(it.tolerates(t) for it in new.tolerations)
    ]


def in_term(term, node):
    checks = [each.requirement().matches(node.labels) for each in term.match_expressions]
    checks += [each.requirement().accepts(node.name) for each in term.match_fields]
    return bool(checks) and all(checks)


def chosen_by(new, node):
    required = rules(new, "node_affinity", "required")
    return new.node_selector.items() <= node.labels.items() and (
        not required or any(in_term(term, node) for term in required.node_selector_terms)
    )


def spread_counts(world, placed, new, constraint):
    keys = [it.topology_key for it in new.spread if it.when_unsatisfiable == constraint.when_unsatisfiable]
    counts = {}
    for node in world.nodes.values():
        if (
            all(key in node.labels for key in keys)
            and (constraint.node_affinity_policy == "Ignore" or chosen_by(new, node))
            and (
                constraint.node_taints_policy == "Ignore"
                or not untolerated(new, node, "NoSchedule", "NoExecute")
            )
        ):
            domain = node.labels[constraint.topology_key]
            counts[domain] = counts.get(domain, 0) + peers_on(placed, new, constraint, node)
    return counts


def peers_on(placed, new, constraint, node):
    return sum(
        where is node
        and it.namespace == new.namespace
        and not it.terminating
        and matches(constraint, new, it)
        for it, where in placed
    )


def has_room(new, node, here):
    ports = [port for it in here for port in it.host_ports]
    return (
        len(here) < node.allocatable.get("pods", math.inf)
        and all(
            amount + sum(it.requests.get(name, 0) for it in here) <= node.allocatable.get(name, 0)
            for name, amount in new.requests.items()
            if amount
        )
        and (
            node.max_vm_memory is None
            or not new.vm_memory
            or new.vm_memory + sum(it.vm_memory for it in here) <= node.max_vm_memory
        )
        and not any(mine.conflicts_with(port) for mine in new.host_ports for port in ports)
    )


def spreads_enough(world, placed, new, node):
    for constraint in new.spread:
        if constraint.when_unsatisfiable == "DoNotSchedule":
            if constraint.topology_key not in node.labels:
                return False
            counts = spread_counts(world, placed, new, constraint)
            lowest = min(counts.values()) if len(counts) >= (constraint.min_domains or 1) else 0
            own = counts.get(node.labels[constraint.topology_key], 0) + matches(constraint, new, new)
            if own - lowest > constraint.max_skew:
                return False
    return True


def keeps_company(world, placed, new, node):
    for it, where in placed:
        for owner, other in (new, it), (it, new):
            for term in rules(owner, "pod_anti_affinity", "required"):
                if world.selects(term, owner, other) and together(node, where, term.topology_key):
                    return False
    terms = rules(new, "pod_affinity", "required")
    if not all(term.topology_key in node.labels for term in terms):
        return False
    homes = [where for it, where in placed if all(world.selects(term, new, it) for term in terms)]
    if not any(term.topology_key in home.labels for term in terms for home in homes):
        return all(world.selects(term, new, new) for term in terms)
    return all(any(together(node, home, term.topology_key) for home in homes) for term in terms)


def fits(world, new, node, without=()):
    """Everything but the cap on concurrent starts, both with the node's nominees and without them."""
    if not node.ready or node.cordoned or node.name in new.avoid_nodes or not chosen_by(new, node):
        return False
    if untolerated(new, node, "NoSchedule", "NoExecute"):
        return False
    gone = {new.key, *(it.key for it in without)}
    placed = [(it, where) for it, where in world.placed() if it.key not in gone]
    nominees = [
        (it, node)
        for it in world.workloads.values()
        if it.nominated_node == node.name and it.priority >= new.priority and it.key != new.key
    ]
    return all(
        has_room(new, node, [it for it, where in present if where is node])
        and spreads_enough(world, present, new, node)
        and keeps_company(world, present, new, node)
        for present in (placed + nominees, placed)
    )


def busy(world, node):
    starting = sum(it.starting for it, where in world.placed() if where is node)
    return node.max_starting is not None and starting >= node.max_starting


def scores(world, new, nodes):
    def of_best(raw):
        return [100 * value // max(raw) if max(raw) else 0 for value in raw]

    def used(node, name, default):
        return sum(
            it.requests.get(name, default) for it, where in [*world.placed(), (new, node)] if where is node
        )

    def free(node, name):
        return (
            max(node.allocatable[name] - used(node, name, ASSUMED[name]), 0) * 100 // node.allocatable[name]
        )

    def balance(node):
        cpu, memory = (min(used(node, name, 0) / node.allocatable[name], 1) for name in ASSUMED)
        return int((1 - abs(cpu - memory) / 2) * 100)

    unwelcome = of_best([len(untolerated(new, node, "PreferNoSchedule")) for node in nodes])
    columns = {
        "TaintToleration": [3 * (100 - value) for value in unwelcome],
        "NodeResourcesFit": [(free(node, "cpu") + free(node, "memory")) // 2 for node in nodes],
        "ImageLocality": [0] * len(nodes),
        "InterPodAffinity": affinity_scores(world, new, nodes),
        "PodTopologySpread": spread_scores(world, new, nodes),
    }
    if new.requests.get("cpu") or new.requests.get("memory"):
        columns["NodeResourcesBalancedAllocation"] = [balance(node) for node in nodes]
    if preferred := rules(new, "node_affinity", "preferred"):
        raw = [sum(it.weight for it in preferred if in_term(it.preference, node)) for node in nodes]
        columns["NodeAffinity"] = [2 * value for value in of_best(raw)]
    return {node.name: {name: col[i] for name, col in columns.items() if col} for i, node in enumerate(nodes)}


def affinity_scores(world, new, nodes):
    pulls = []
    for it, where in world.placed():
        weighted = [(term, it, new, 1) for term in rules(it, "pod_affinity", "required")]
        for owner, other in (new, it), (it, new):
            for part, sign in ("pod_affinity", 1), ("pod_anti_affinity", -1):
                preferred = rules(owner, part, "preferred")
                weighted += [(each.pod_affinity_term, owner, other, sign * each.weight) for each in preferred]
        pulls += [
            (where, term.topology_key, weight)
            for term, owner, other, weight in weighted
            if world.selects(term, owner, other) and term.topology_key in where.labels
        ]
    if not pulls:
        return None
    raw = [sum(weight for where, key, weight in pulls if together(node, where, key)) for node in nodes]
    span = max(raw) - min(raw)
    return [2 * int(100 * ((value - min(raw)) / span)) if span else 0 for value in raw]


def spread_scores(world, new, nodes):
    soft = [each for each in new.spread if each.when_unsatisfiable == "ScheduleAnyway"]
    if not soft:
        return None
    scored = [node for node in nodes if all(each.topology_key in node.labels for each in soft)]
    raw = Counter()
    for each in soft:
        counts = spread_counts(world, world.placed(), new, each)
        size = len({node.labels[each.topology_key] for node in scored})
        for node in scored:
            count = counts.get(node.labels[each.topology_key], 0)
            if each.topology_key == HOSTNAME:
                count = peers_on(world.placed(), new, each, node)
            raw[node.name] += count * math.log(size + 2) + (each.max_skew - 1)
    rounded = {node.name: math.floor(raw[node.name] + 0.5) for node in scored}
    low, high = min(rounded.values(), default=0), max(rounded.values(), default=0)
    points = {name: 100 * (high + low - value) // high if high else 100 for name, value in rounded.items()}
    return [2 * points.get(node.name, 0) for node in nodes]


def eviction(world, new, node):
    """The harm and the victims' names of preempting on one node; None if that does not make room."""
    lower = [it for it, where in world.placed() if where is node and it.priority < new.priority]
    if not lower or not fits(world, new, node, lower):
        return None
    ranked = sorted((it for it in lower if not it.terminating), key=lambda it: (-it.priority, it.start_time))
    left, guarded = {budget.name: budget.allowed for budget in world.budgets}, []
    for it in ranked:
        over = [
            b.name for b in world.budgets if b.namespace == it.namespace and b.selector.matches(it.labels)
        ]
        left |= {name: left[name] - 1 for name in over}
        guarded += [it] if any(left[name] < 0 for name in over) else []
    for it in guarded + [it for it in ranked if it not in guarded]:
        if fits(world, new, node, rest := [other for other in lower if other is not it]):
            lower = rest
    out = [it for it in ranked if it in lower]
    if not out:
        return (-1,), []
    total = sum(it.priority + 2**31 for it in out)
    harm = sum(it in guarded for it in out), out[0].priority, total, len(out), -out[0].start_time
    return harm, sorted(it.name for it in out)
