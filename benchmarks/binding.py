"""From pending to durably bound, on PostgreSQL with fake nodes, beside kube-scheduler on the same work.

Usage: python -m benchmarks.binding [--sizes 1000x5000 5000x10000] [--runs 3]

Ours is timed from the wake of a real scheduler process to the last commit, with events and explanations.
"""

import argparse
import os
import statistics
import time
from collections import Counter
from unittest import mock

os.environ |= {"TEST_DATABASE": "postgresql", "TEST_DURABLY": "1"}

from benchmarks.control_plane import control_plane  # It sets Django up, so it comes first.

# isort: split
from django.db import connection, transaction

from apps.sandboxes.models import Event, Sandbox
from apps.scheduling import engine
from apps.scheduling.models import Decision
from apps.scheduling.passes import Scheduler
from apps.scheduling.view import ClusterView
from apps.scheduling.waking import wake
from benchmarks import kubernetes
from benchmarks.figures import Spread, judge, timed
from cubespec.labels import HOSTNAME
from cubespec.requests import Placement
from tests.support.crowd import add_nodes, add_sandboxes
from tests.support.waiting import until

APPS = 50
SPELLINGS = {"topologySpreadConstraints": "topology_spread_constraints"}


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


def lay_out(node_count):
    with connection.cursor() as cursor:
        cursor.execute("TRUNCATE nodes_node, sandboxes_sandbox CASCADE")
    nodes = add_nodes(node_count)
    add_sandboxes(1)  # Once that is bound, a scheduler has started and has read the nodes.
    return nodes


def submit(count, with_rules):
    with transaction.atomic():
        sandboxes = add_sandboxes(count)
        for app in range(APPS) if with_rules else ():
            placement = Placement.model_validate(
                {SPELLINGS.get(name, name): it for name, it in rules_of(app).items()}
            )
            stored = placement.model_dump(mode="json", by_alias=True, exclude_defaults=True)
            Sandbox.objects.filter(state="Pending", labels__app=f"app-{app}").update(placement=stored)
    with connection.cursor() as cursor:  # As autovacuum would have, had they come one by one.
        cursor.execute("VACUUM ANALYZE")
    return sandboxes


def check_rules():
    for app in range(APPS):
        members = Sandbox.objects.filter(labels__app=f"app-{app}").exclude(placement={})
        nodes = list(members.values_list("node", "node__labels__zone"))
        zones = Counter(zone for _, zone in nodes).values()
        assert app % 4 != 0 or len(set(nodes)) == len(nodes) > 0
        assert app % 4 != 2 or (len(zones) == 3 and max(zones) - min(zones) <= 1)


def our_rate(plane, node_count, count, with_rules):
    lay_out(node_count)
    with plane.scheduler():
        drain_queue()
        submit(count, with_rules)
        seconds = timed(drain_queue)
    assert Decision.objects.count() == Event.objects.filter(reason="Scheduled").count() == count + 1
    if with_rules:
        check_rules()
    return count / seconds


def our_decisions(node_count, count, with_rules):
    """The same work in this process, with each decision timed as it is made and explained."""
    nodes, scheduler, decide, seconds = lay_out(node_count), Scheduler(ClusterView()), engine.decide, []
    scheduler.run_pass()
    sandboxes = submit(count, with_rules)

    def timed_decide(*arguments, **options):
        began = time.perf_counter()
        decision = decide(*arguments, **options)
        seconds.append(time.perf_counter() - began)
        return decision

    with mock.patch.object(engine, "decide", timed_decide):
        while scheduler.run_pass():
            pass
    return nodes, sandboxes, seconds


def compare(plane, node_count, count, with_rules, runs):
    title = f"{node_count} nodes, {count} sandboxes{', half with rules' if with_rules else ''}"
    rates = sorted(round(our_rate(plane, node_count, count, with_rules)) for _ in range(runs))
    nodes, sandboxes, decisions = our_decisions(node_count, count, with_rules)
    mean = statistics.mean(decisions)
    print(f"{title}:\n  We bind {rates} a second.")
    print(f"  We decide in {Spread.of(decisions)}, a mean of {1000 * mean:.2f} ms.", flush=True)
    rate, algorithm = theirs(nodes, sandboxes, with_rules)
    print(f"  The peer binds {rate:.0f} a second, and decides in a mean of {1000 * algorithm:.2f} ms.")
    judge("Our rate over the peer's", statistics.median(rates) / rate, at_least=2 if with_rules else 10)
    if node_count >= 5000 and not with_rules:
        judge("Its mean decision over ours", algorithm / mean, at_least=10)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=["1000x5000", "5000x10000"])
    parser.add_argument("--runs", type=int, default=3, help="of ours; the peer runs once")
    args = parser.parse_args()
    print(f"The peer is {kubernetes.version()}")
    with control_plane() as plane:
        for with_rules in (False, True):
            for size in args.sizes:
                compare(plane, *map(int, size.split("x")), with_rules, args.runs)


if __name__ == "__main__":
    main()
