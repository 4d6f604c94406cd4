from dataclasses import replace
from random import Random

import pytest

from apps.scheduling.engine import Budget, Cluster, Outcome, decide, disruptions_allowed
from cubespec.labels import ZONE
from tests.engine.builders import away_from, node, selector, term, victims, workload

URGENT = workload("urgent", cpu=2, priority=100)


def full(*residents, budgets=()):
    """4-CPU nodes; each resident is a name that begins with its node's, CPUs and a priority."""
    workloads = [
        workload(name, cpu=cpu, app=name, node=name[0], priority=priority, start_time=age)
        for age, (name, cpu, priority) in enumerate(residents)
    ]
    return Cluster(map(node, sorted({each.node for each in workloads})), workloads, budgets)


@pytest.mark.parametrize(
    ("residents", "expected"),
    [
        pytest.param([("a1", 2, 5), ("a2", 2, 1)], ["a2"], id="the least important on a node"),
        pytest.param([("a1", 2, 1), ("a2", 2, 1)], ["a2"], id="the younger on a node"),
        pytest.param([("a1", 3, 5), ("a2", 1, 1)], ["a1"], id="none whose room is not needed"),
        pytest.param(
            [("a1", 4, 5), ("b1", 2, 100), ("b2", 1, 1), ("b3", 1, 1)], ["b2", "b3"], id="lowest top"
        ),
        pytest.param([("a1", 4, -5), ("b1", 2, 100), ("b2", 1, -5), ("b3", 1, -5)], ["a1"], id="fewest"),
        pytest.param([("a1", 4, 1), ("b1", 4, 1)], ["b1"], id="the node whose victim started last"),
        pytest.param([("a1", 4, 100)], [], id="never an equal"),
    ],
)
def test_choice_of_victims(residents, expected):
    assert victims(decide(full(*residents), URGENT)) == expected


@pytest.mark.parametrize("other", ["a2", "b1"])
def test_a_budget_changes_the_victim(other):
    cpu = 2 if other == "a2" else 4
    residents = ("a1", cpu, 1), (other, cpu, 50)
    assert victims(decide(full(*residents, budgets=[Budget("x", "default", selector("a1"), 0)]), URGENT)) == [
        other
    ]
    assert victims(decide(full(*residents, budgets=[Budget("x", "default", selector("a1"), 1)]), URGENT)) == [
        "a1"
    ]
    assert victims(decide(full(*residents, budgets=[Budget("x", "other", selector("a1"), 0)]), URGENT)) == [
        "a1"
    ]


def test_a_budget_gives_way_when_nothing_else_helps():
    decision = decide(full(("a1", 4, 1), budgets=[Budget("x", "default", selector("a1"), 0)]), URGENT)
    assert (victims(decision), decision.budget_violations) == (["a1"], 1)


def test_the_search_goes_on_until_it_finds_a_node_that_spares_the_budgets():
    residents = [workload(str(n), cpu=4, app="free" if n == 7 else "db", node=str(n)) for n in range(350)]
    cluster = Cluster(
        (node(each.node) for each in residents), residents, [Budget("x", "default", selector("db"), 0)]
    )
    assert {decide(cluster, URGENT, rng=Random(seed)).nominated for seed in range(5)} == {"7"}


def test_anti_affinity_is_cured_only_on_the_victims_own_node():
    cluster = Cluster([node("a", zone="z"), node("b", zone="z")], [workload("db", app="db", node="a")])
    decision = decide(cluster, replace(URGENT, affinity=away_from(term("db", ZONE))))
    assert (decision.nominated, victims(decision)) == ("a", ["db"])


def test_it_says_why_preemption_does_not_help():
    cluster = full(("a1", 4, 100), ("b1", 3, 100), ("b2", 1, 1))
    assert decide(cluster, URGENT).message == (
        "0/2 nodes are available: 2 Insufficient cpu. preemption: 0/2 nodes are available: "
        "1 Insufficient cpu, 1 No preemption victims found for incoming pod."
    )


def test_policy_never():
    decision = decide(full(("a1", 4, 1)), replace(URGENT, preemption_policy="Never"))
    assert decision.outcome is Outcome.UNSCHEDULABLE
    assert decision.message.endswith("preemption: not eligible due to preemptionPolicy=Never.")


@pytest.mark.parametrize(
    ("rule", "allowed"),
    [
        ({"min_available": 4}, 2),
        ({"min_available": "50%"}, 2),
        ({"min_available": "100%"}, 0),
        ({"max_unavailable": 1}, 0),
        ({"max_unavailable": "30%"}, 2),
        ({"max_unavailable": 99}, 6),
    ],
)
def test_disruptions_allowed(rule, allowed):
    assert disruptions_allowed(healthy=6, expected=7, **rule) == allowed


@pytest.mark.parametrize("amount", [-1, "101%", "half", "1", True])
def test_a_budget_is_a_count_or_a_percentage(amount):
    with pytest.raises(ValueError, match="neither a count nor a percentage"):
        disruptions_allowed(healthy=1, expected=1, min_available=amount)
