from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from apps.scheduling.engine import (
    Cluster,
    Outcome,
    check,
    decide,
    how_many_fit,
    what_if_drained,
    what_if_lost,
)
from apps.scheduling.engine.view import census
from apps.scheduling.engine.whatif import settle
from tests.engine import reference
from tests.engine.builders import victims
from tests.engine.worlds import NODES, answers, change_something, random_node, random_workload, random_world


def seeded(examples):
    quick = settings(max_examples=examples, derandomize=True, deadline=None, database=None)
    return lambda test: quick(given(rng=st.randoms(use_true_random=True))(test))


def assert_agreement(cluster, world, new):
    decision = decide(cluster, new, explain=True)
    roomy = [node for node in world.nodes.values() if reference.fits(world, new, node)]
    free = [node for node in roomy if not reference.busy(world, node)]
    assert decision.feasible == sorted(node.name for node in free)
    assert decision.feasible == sorted(name for name in NODES if not check(cluster, new, name))
    if len(free) > 1:
        scores = reference.scores(world, new, free)
        assert decision.scores == scores
        assert sum(scores[decision.node].values()) == max(sum(each.values()) for each in scores.values())
    if roomy:
        assert decision.outcome is (Outcome.PLACED if free else Outcome.THROTTLED)
        return
    options = {
        name: found for name, node in world.nodes.items() if (found := reference.eviction(world, new, node))
    }
    assert decision.outcome is (Outcome.PREEMPT if options else Outcome.UNSCHEDULABLE)
    if options:
        assert options[decision.nominated] == (min(options.values())[0], victims(decision))


@seeded(70)
def test_engine_agrees_with_the_reference_while_the_cluster_changes(rng):
    cluster, world = random_world(rng)
    probes = [random_workload(rng, f"probe-{number}") for number in range(4)]
    for _ in range(4):
        for probe in probes:
            assert_agreement(cluster, world, probe)
        for _ in range(5):
            change_something(rng, cluster, world)


@pytest.mark.parametrize("limit", ["MAX_TALLIES", "MIN_UNREAD_UPDATES"])
def test_answers_stay_right_when_tallies_are_dropped_from_the_cache(monkeypatch, limit):
    monkeypatch.setattr(census, limit, 1)

    @seeded(15)
    def compare(rng):
        cluster, world = random_world(rng)
        for _ in range(8):
            assert_agreement(cluster, world, random_workload(rng, "probe"))
            change_something(rng, cluster, world)

    compare()


@seeded(40)
def test_acting_on_decisions_never_oversells_breaks_a_rule_or_evicts_an_equal(rng):
    world = reference.World({name: replace(random_node(rng, name), max_starting=None) for name in NODES[:3]})
    cluster = Cluster(world.nodes.values())
    for number in range(25):
        new = random_workload(rng, f"w{number}")
        decision = decide(cluster, new, rng=rng)
        assert all(victim.priority < new.priority for victim in decision.victims)
        if chosen := decision.node or decision.nominated:
            assert reference.fits(world, new, world.nodes[chosen], decision.victims)
        settle(cluster, new, decision)
        world.workloads = {each.key: each for name in NODES for each in cluster.workloads_on(name)}
        for name, node in world.nodes.items():
            here = cluster.workloads_on(name)
            assert len(here) <= node.allocatable["pods"]
            for resource, amount in node.allocatable.items():
                assert sum(each.requests.get(resource, 0) for each in here) <= amount


@seeded(25)
def test_questions_leave_the_cluster_as_it_was(rng):
    cluster, world = random_world(rng)
    probes = [random_workload(rng, f"probe-{number}") for number in range(4)]

    def state():
        kept = {key: cluster.workload(key) for key in world.workloads}
        return (
            answers(cluster, probes),
            kept,
            list(cluster.nodes.all),
            dict(cluster.budgets),
            list(cluster.last_turn),
        )

    before = state()
    for name in world.nodes:
        rng.choice([what_if_drained, what_if_lost])(cluster, name)
    for each in [*probes, *list(world.workloads.values())[:3]]:
        how_many_fit(cluster, each, limit=3)
        decide(cluster, each, explain=True)
    assert state() == before
