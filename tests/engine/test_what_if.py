import pytest

from apps.scheduling.engine import (
    Budget,
    Cluster,
    Volume,
    how_many_fit,
    what_if_drained,
    what_if_lost,
    what_if_placed,
)
from tests.engine.builders import away_from, node, selector, term, workload


def outcome(moves):
    return {move.workload.name: move.destination or move.blocked_by or None for move in moves}


def test_placing_looks_past_the_cap_on_starts():
    assert what_if_placed(Cluster([node("n", max_starting=0)]), workload()).explanation["node"] == "n"


def test_how_many_fit_counts_room_and_evicts_nobody():
    cluster = Cluster([node("a", max_starting=1), node("b")], [workload("low", cpu=3, node="b", priority=-1)])
    headroom = how_many_fit(cluster, workload(cpu=1))
    assert (headroom.count, headroom.by_node) == (5, {"a": 4, "b": 1})
    assert headroom.message == "0/2 nodes are available: 2 Insufficient cpu."


def test_how_many_fit_counts_the_copies_rules_toward_each_other():
    assert (
        how_many_fit(Cluster(map(node, "abc")), workload(app="web", affinity=away_from(term("web")))).count
        == 3
    )


def test_how_many_fit_stops_at_its_limit():
    headroom = how_many_fit(Cluster([node("n")]), workload(), limit=7)
    assert (headroom.count, headroom.message) == (7, None)


@pytest.fixture
def cluster():
    replicas = [workload(f"web-{n}", cpu=1, app="web", node="a", start_time=n) for n in range(4)]
    return Cluster([node("a"), node("b", cpu=2)], replicas, [Budget("web", "default", selector("web"), 1)])


def test_a_drain_stops_once_a_homeless_replica_has_used_up_the_budget(cluster):
    assert outcome(what_if_drained(cluster, "a")) == {
        "web-0": "b",
        "web-1": "b",
        "web-2": None,
        "web-3": ("web",),
    }


def test_a_lost_node_asks_no_budget(cluster):
    assert outcome(what_if_lost(cluster, "a")) == {"web-0": "b", "web-1": "b", "web-2": None, "web-3": None}


def test_a_drain_names_the_volume_that_holds_it_up():
    pinned = workload("db", node="a", volumes=(Volume("data", node="a"),))
    (move,) = what_if_drained(Cluster(map(node, "ab"), [pinned]), "a")
    assert move.destination is None
    assert "PersistentVolume's node affinity" in move.decision.message


def test_victims_of_a_move_are_followed_too():
    residents = [workload("high", cpu=4, node="a", priority=9), workload("low", cpu=1, node="b")]
    moves = what_if_lost(Cluster([node("a"), node("b"), node("c", cpu=1)], residents), "a")
    assert [(move.workload.name, move.destination, move.preempted_by) for move in moves] == [
        ("high", "b", None),
        ("low", "c", "high"),
    ]


def test_an_unknown_node_is_an_error(cluster):
    with pytest.raises(LookupError, match="no node x"):
        what_if_drained(cluster, "x")
