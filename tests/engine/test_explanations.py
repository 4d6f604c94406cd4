import json

import pytest

from apps.scheduling.engine import Cluster, decide
from cubespec.labels import ZONE
from cubespec.placement import Taint
from tests.engine.builders import MI, near, node, spread, term, workload

GPU = Taint(key="gpu", value="true", effect="NoSchedule")


def explain(cluster, new):
    return decide(cluster, new, explain=True).explanation


def advice(cluster, new):
    return [each["text"] for each in explain(cluster, new)["suggestions"]]


def test_a_placement_shows_the_funnel_the_rejected_and_the_leaders():
    cluster = Cluster(
        [node("tainted", taints=(GPU,)), node("tiny", memory="512Mi"), node("ok"), node("big", 8, "16Gi")]
    )
    facts = explain(cluster, workload(memory="2Gi"))
    assert [(step["filter"], step["remaining"]) for step in facts["funnel"]] == [
        ("TaintToleration", 3),
        ("NodeResourcesFit", 2),
    ]
    assert {each["node"]: each["objections"][0]["detail"] for each in facts["rejected"]} == {
        "tainted": "does not tolerate gpu=true:NoSchedule",
        "tiny": "needs 2Gi, 512Mi free",
    }
    assert [(each["node"], each["total"]) for each in facts["leaders"]] == [("big", 486), ("ok", 474)]


def test_a_preemption_names_its_victims():
    cluster = Cluster([node("n")], [workload("low", cpu=4, node="n", priority=3)])
    facts = explain(cluster, workload(cpu=1, priority=9))
    assert facts["victims"] == [{"key": "low", "name": "low", "namespace": "default", "priority": 3}]


@pytest.mark.parametrize("cpu", [1, 100])
def test_its_size_does_not_grow_with_the_cluster(cpu):
    def size(count):
        nodes = [node(f"node-{n}", taints=(GPU,) * (n % 2), cordoned=n % 3 == 0) for n in range(count)]
        return len(json.dumps(explain(Cluster(nodes), workload(cpu=cpu))))

    assert size(1200) < size(60) + 50 < 6000


@pytest.mark.parametrize(
    ("host", "new", "text"),
    [
        (node("n", taints=(GPU,)), workload(), "tolerate gpu=true:NoSchedule"),
        (node("n"), workload(memory="8448Mi"), "request 256Mi less memory"),
        (node("n", memory=3 * MI + 17), workload(memory="4Mi"), "request 1Mi less memory"),
        (node("n"), workload(more={"a.b/gpu": 1}), "request no a.b/gpu"),
        (node("n", max_vm_memory=512 * MI), workload(vm_memory=1024 * MI), "use a VM of at most 512Mi"),
        (node("n", cordoned=True), workload(cpu=4.5), "uncordon n, request 500m less cpu"),
        (
            node("n", zone="a"),
            workload(node_selector={ZONE: "a", "disk": "ssd"}),
            "drop disk=ssd from the node selector",
        ),
        (node("n"), workload(affinity=near(term("db"))), "make the affinity to app=db a preference"),
        (node("n"), workload(spread=spread("web", "rack")), "spread over rack with ScheduleAnyway"),
    ],
)
def test_suggestions(host, new, text):
    assert advice(Cluster([host]), new) == [f"{text} and n fits"]


def test_the_smallest_change_comes_first():
    cluster = Cluster([node("far", cpu=1), node("both", cpu=3, taints=(GPU,)), node("close", cpu=3.9)])
    assert advice(cluster, workload(cpu=4)) == [
        "request 100m less cpu and close fits",
        "tolerate gpu=true:NoSchedule, request 1 less cpu and both fits",
    ]


def test_a_change_that_would_not_be_enough_is_not_offered():
    assert (
        advice(Cluster([node("n", taints=(GPU,), architecture="arm64")]), workload(architecture="amd64"))
        == []
    )


def test_a_change_that_would_break_another_rule_is_not_offered_alone():
    # Without the selector, the empty zone c counts toward the skew.
    nodes = [
        node("a", cpu=0, zone="a", labels={"x": "y"}),
        node("b", zone="b"),
        node("c", zone="c", ready=False),
    ]
    cluster = Cluster(nodes, [workload(name, app="web", node=name) for name in "ab"])
    new = workload(cpu=1, app="web", node_selector={"x": "y"}, spread=spread("web"))
    assert f"drop x=y from the node selector, raise maxSkew over {ZONE} to 2 and b fits" in advice(
        cluster, new
    )


def test_it_names_the_priority_that_would_preempt():
    residents = [workload(str(priority), cpu=2, node="n", priority=priority) for priority in (10, 50)]
    cluster = Cluster([node("n")], residents)
    assert advice(cluster, workload(cpu=3)) == [
        "preempt with a priority of at least 51 and n fits",
        "request no cpu and n fits",
    ]


def test_a_replica_is_not_told_to_outrank_its_siblings():
    cluster = Cluster([node("n")], [workload("sibling", cpu=4, app="web", node="n")])
    assert advice(cluster, workload(cpu=4, app="web")) == ["request no cpu and n fits"]
