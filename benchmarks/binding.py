"""From pending to durably bound, on PostgreSQL with fake nodes, beside kube-scheduler on the same work.

Usage: python -m benchmarks.binding [--sizes 1000x5000 5000x10000] [--runs 3]

Ours is timed from the wake of a real scheduler process to the last commit, with events and explanations.
"""

import argparse
import os
import time

os.environ |= {"TEST_DATABASE": "postgresql", "TEST_DURABLY": "1"}

from benchmarks.control_plane import control_plane  # It sets Django up, so it comes first.

# isort: split
from django.db import connection, transaction

from apps.sandboxes.models import Event, Sandbox
from apps.scheduling import engine
from apps.scheduling.models import Decision
from apps.scheduling.view import ClusterView
from apps.scheduling.waking import wake
from apps.scheduling.workloads import as_workload, load
from benchmarks import kubernetes
from benchmarks.figures import Spread, judge, timed
from cubespec.labels import HOSTNAME
from cubespec.requests import Placement
from tests.support.crowd import add_nodes, add_sandboxes
from tests.support.waiting import until

APPS = 50


def rules_of(app):
    """A quarter of the apps keep their members apart, and a quarter spread them over the zones."""
    own = {"matchLabels": {"app": f"app-{app}"}}
    if app % 4 == 0:
        apart = [{"labelSelector": own, "topologyKey": HOSTNAME}]
        return {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}}
    if app % 4 == 2:
        spread = {
            "labelSelector": own,
            "topologyKey": "zone",
            "maxSkew": 1,
            "whenUnsatisfiable": "DoNotSchedule",
        }
        return {"topologySpreadConstraints": [spread]}
    return {}


def quantities(resources):
    return {name: f"{it}m" if name == "cpu" else str(it) for name, it in resources.items()}


def theirs(nodes, sandboxes, with_rules):
    def node(it):
        room = quantities(it.allocatable)
        return {
            "metadata": {"name": it.name, "labels": it.labels},
            "status": {"capacity": room, "allocatable": room},
        }

    def pod(it):
        container = {"name": "main", "image": "base", "resources": {"requests": quantities(it.requests)}}
        rules = rules_of(int(it.labels["app"].removeprefix("app-"))) if with_rules else {}
        return {
            "metadata": {"name": it.name, "labels": it.labels},
            "spec": {"containers": [container], **rules},
        }

    with kubernetes.Peer() as peer:
        peer.create("nodes", map(node, nodes))
        peer.create("namespaces/default/pods", map(pod, sandboxes))
        return peer.bind(len(sandboxes))


def drain_queue():
    wake()
    until(lambda: not Sandbox.objects.filter(state="Pending").exists(), 900, 0.05)


def ours(plane, node_count, count, with_rules):
    with connection.cursor() as cursor:
        cursor.execute("TRUNCATE nodes_node, sandboxes_sandbox CASCADE")
    nodes = add_nodes(node_count)
    with plane.scheduler():
        add_sandboxes(1)
        drain_queue()  # It has started, and read the nodes.
        with transaction.atomic():
            sandboxes = add_sandboxes(count)
            for app in range(APPS) if with_rules else ():
                rules = {
                    name.replace("topologySpreadConstraints", "topology_spread_constraints"): it
                    for name, it in rules_of(app).items()
                }
                placement = Placement.model_validate(rules).model_dump(
                    mode="json", by_alias=True, exclude_defaults=True
                )
                Sandbox.objects.filter(state="Pending", labels__app=f"app-{app}").update(placement=placement)
        with connection.cursor() as cursor:  # As autovacuum would have, had they come one by one.
            cursor.execute("VACUUM ANALYZE")
        seconds = timed(drain_queue)
    assert Decision.objects.count() == Event.objects.filter(reason="Scheduled").count() == count + 1
    return nodes, sandboxes, count / seconds


def decision_time(sandboxes):
    (view := ClusterView()).refresh()
    seconds = []
    for sandbox in load([it.pk for it in sandboxes[:1000]]):
        view.cluster.remove_workload(sandbox.pk)
        workload, began = as_workload(sandbox), time.perf_counter()
        node = engine.decide(view.cluster, workload).node
        seconds.append(time.perf_counter() - began)
        view.cluster.bind(workload, node)
    return seconds


def compare(plane, node_count, count, with_rules, runs, alone):
    title = f"{node_count} nodes, {count} sandboxes{', half with rules' if with_rules else ''}"
    results = [ours(plane, node_count, count, with_rules) for _ in range(runs)]
    nodes, sandboxes, _ = results[-1]
    rates, decisions = sorted(round(it[2]) for it in results), decision_time(sandboxes)
    print(f"{title}: we bind {rates} a second, and decide in {Spread.of(decisions)}", flush=True)
    if alone:
        return
    rate, algorithm = theirs(nodes, sandboxes, with_rules)
    print(f"{title}: the peer binds {rate:.0f} a second, and decides in a mean of {1000 * algorithm:.2f} ms")
    judge(
        f"{title}: our rate over the peer's", Spread.of(rates).median / rate, at_least=2 if with_rules else 5
    )
    if node_count >= 5000 and not with_rules:
        judge("Its mean decision over ours", algorithm * len(decisions) / sum(decisions), at_least=10)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=["1000x5000", "5000x10000"])
    parser.add_argument("--runs", type=int, default=3, help="of ours; the peer runs once")
    parser.add_argument("--alone", action="store_true", help="leave the peer out")
    args = parser.parse_args()
    print("" if args.alone else f"The peer is {kubernetes.version()}")
    with control_plane() as plane:
        for with_rules in (False, True):
            for size in args.sizes:
                compare(plane, *map(int, size.split("x")), with_rules, args.runs, args.alone)


if __name__ == "__main__":
    main()
