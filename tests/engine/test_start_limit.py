from dataclasses import replace

import pytest

from apps.scheduling.engine import Cluster, Outcome, check, decide
from tests.engine.builders import node, victims, workload


@pytest.fixture
def cluster():
    residents = [workload("booting", node="busy", starting=True), workload("low", cpu=4, node="full")]
    return Cluster([node("busy", max_starting=1), node("full")], residents)


def test_a_node_that_is_only_busy_means_a_wait_and_no_preemption(cluster):
    decision = decide(cluster, workload(cpu=1, priority=100))
    assert (decision.outcome, decision.victims) == (Outcome.THROTTLED, ())
    assert [each.transient for each in check(cluster, workload(cpu=1), "busy")] == [True]


def test_the_wait_ends_with_the_start(cluster):
    cluster.set_workload(replace(cluster.workload("booting"), starting=False))
    assert decide(cluster, workload(cpu=1)).node == "busy"


def test_a_busy_node_that_is_also_full_is_no_reason_to_wait(cluster):
    cluster.set_workload(workload("filler", cpu=4, node="busy", priority=-1))
    assert victims(decide(cluster, workload(cpu=1, priority=100))) == ["filler"]
