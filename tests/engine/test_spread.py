import pytest

from apps.scheduling.engine import Cluster, decide
from cubespec.labels import ZONE
from cubespec.placement import Taint
from tests.engine.builders import feasible, node, on_nodes, selector, spread, workload


def web(name, home, **fields):
    return workload(name, app="web", node=home, **fields)


def new(**fields):
    return workload(app="web", **fields)


def zones(*workloads, **third):
    return Cluster([node("a", zone="a"), node("b", zone="b"), node("c", zone="c", **third)], workloads)


def test_skew_is_measured_against_the_emptiest_domain():
    cluster = zones(web("1", "a"), web("2", "a"), web("3", "b"))
    assert feasible(cluster, new(spread=spread("web"))) == ["c"]
    assert feasible(cluster, new(spread=spread("web", max_skew=2))) == ["b", "c"]
    assert feasible(cluster, workload(spread=spread("web"))) == ["b", "c"]


def test_a_node_without_the_label_is_refused():
    decision = decide(Cluster([node("bare")]), new(spread=spread("web")))
    assert (
        "1 node(s) didn't match pod topology spread constraints (missing required label)" in decision.message
    )


def test_too_few_domains_make_the_minimum_zero():
    cluster = zones(*(web(name, name) for name in "abc"))
    assert feasible(cluster, new(spread=spread("web", min_domains=3))) == ["a", "b", "c"]
    assert feasible(cluster, new(spread=spread("web", min_domains=4))) == []


@pytest.mark.parametrize(("policy", "expected"), [("Honor", ["a", "b"]), ("Ignore", [])])
def test_node_affinity_policy(policy, expected):
    not_c = on_nodes({"matchExpressions": [{"key": ZONE, "operator": "NotIn", "values": ["c"]}]})
    cluster = zones(web("1", "a"), web("2", "b"))
    assert (
        feasible(cluster, new(affinity=not_c, spread=spread("web", node_affinity_policy=policy))) == expected
    )


@pytest.mark.parametrize(("policy", "expected"), [("Honor", ["a", "b"]), ("Ignore", [])])
def test_node_taints_policy(policy, expected):
    cluster = zones(web("1", "a"), web("2", "b"), taints=(Taint(key="x", effect="NoSchedule"),))
    assert feasible(cluster, new(spread=spread("web", node_taints_policy=policy))) == expected


def test_other_revisions_other_namespaces_and_the_terminating_do_not_count():
    rev = {"rev": "2"}
    cluster = zones(
        web("old", "a", labels={"rev": "1"}),
        web("foreign", "a", labels=rev, namespace="other"),
        web("leaving", "a", labels=rev, terminating=True),
        web("counted", "b", labels=rev),
    )
    assert feasible(cluster, new(labels=rev, spread=spread("web", match_label_keys=["rev"]))) == ["a", "c"]


def test_replicas_spread_by_default_also_without_zones():
    cluster = Cluster([node("a"), node("b")], [web("1", "a")])
    scores = decide(cluster, new(siblings=selector("web"))).scores
    assert {name: each["PodTopologySpread"] for name, each in scores.items()} == {"a": 132, "b": 200}
    assert "PodTopologySpread" not in decide(cluster, new()).scores["a"]
