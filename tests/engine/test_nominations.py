from dataclasses import replace

import pytest

from apps.scheduling.engine import Cluster, Outcome, check, decide
from tests.engine.builders import away_from, feasible, near, node, term, victims, workload

URGENT = workload("urgent", cpu=4, priority=100)


@pytest.fixture
def cluster():
    """URGENT has evicted both workloads of node a. They are still stopping."""
    cluster = Cluster([node("a")], [workload(name, cpu=2, node="a") for name in ("first", "second")])
    decision = decide(cluster, URGENT)
    for victim in decision.victims:
        cluster.set_workload(replace(victim, terminating=True))
    cluster.nominate(URGENT, decision.nominated)
    return cluster


@pytest.mark.parametrize(("priority", "expected"), [(0, []), (100, []), (101, ["a"])])
def test_freed_room_is_held_against_all_but_higher_priority(cluster, priority, expected):
    cluster.remove_workload("first")
    new = workload(cpu=2, priority=priority)
    assert feasible(cluster, new) == expected
    assert (not check(cluster, new, "a")) == bool(expected)
    cluster.clear_nomination("urgent")
    assert feasible(cluster, new) == ["a"]


def test_it_does_not_preempt_again_while_its_victims_stop(cluster):
    cluster.set_node(node("b"))
    cluster.set_workload(workload("bystander", cpu=4, node="b", priority=-1))
    decision = decide(cluster, URGENT)
    assert (decision.outcome, decision.nominated, decision.victims) == (Outcome.AWAITING_VICTIMS, "a", ())


@pytest.mark.parametrize(
    "mishap",
    [lambda it: it.set_node(node("a", ready=False)), lambda it: it.remove_node("a")],
    ids=["down", "gone"],
)
def test_it_moves_on_when_its_node_becomes_unusable(cluster, mishap):
    mishap(cluster)
    assert decide(cluster, URGENT).nominated is None
    cluster.set_node(node("b"))
    cluster.set_workload(workload("bystander", cpu=4, node="b"))
    decision = decide(cluster, URGENT)
    assert (decision.nominated, victims(decision)) == ("b", ["bystander"])


def test_it_takes_its_nominated_node_over_a_better_one(cluster):
    cluster.set_node(node("huge", cpu=64))
    assert decide(cluster, URGENT).node == "huge"
    cluster.remove_workload("first")
    cluster.remove_workload("second")
    assert decide(cluster, URGENT).node == "a"


def test_a_more_urgent_workload_takes_over_the_room_without_new_victims(cluster):
    decision = decide(cluster, workload(cpu=4, priority=200))
    assert (decision.nominated, decision.victims, decision.displaced) == ("a", (), ("urgent",))


def test_those_already_leaving_are_not_victims():
    residents = [
        workload("leaving", cpu=2, node="a", priority=9, terminating=True),
        workload("low", cpu=2, node="a"),
    ]
    cluster = Cluster([node("a")], residents)
    assert victims(decide(cluster, URGENT)) == ["low"]
    assert victims(decide(cluster, workload(cpu=2, priority=100))) == []


def test_a_nominee_repels_but_does_not_attract():
    cluster = Cluster([node("a"), node("b")])
    cluster.nominate(workload("db", app="db", affinity=away_from(term("web"))), "a")
    assert feasible(cluster, workload(app="web")) == ["b"]
    assert feasible(cluster, workload(affinity=away_from(term("db")))) == ["b"]
    assert feasible(cluster, workload(affinity=near(term("db")))) == []
