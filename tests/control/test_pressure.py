"""Nodes that run short, classes of service, and caps on what a node offers."""

import pytest
from django.utils import timezone

from apps.accounts.actors import CLUSTER
from apps.nodes import actions
from apps.nodes.models import Node
from apps.sandboxes.models import Sandbox
from tests.control.test_nodes import as_node
from tests.support.fakes import (
    change_node,
    fake_node,
    fresh,
    heartbeat,
    priority_class,
    registration,
    submit,
    vacate,
)


def test_eviction_follows_the_kubelets_order_one_at_a_time(running):
    node = fake_node("n1")
    priority_class("high", 9)
    usage = {
        running(name, requests={"memory": "200Mi"}, priority_class=priority).pk: {"memory": mib << 20}
        for name, priority, mib in [
            ("within-high", "high", 199),
            ("within", None, 100),
            ("over-high", "high", 500),
            ("over", None, 201),
            ("far-over", None, 300),
        ]
    }

    def beat():
        as_node(node).send(
            "heartbeat/", {"usage": {}, "snapshots": [], "sandboxes": usage, "pressure": ["memory"]}
        )
        return list(Sandbox.objects.filter(state="Pausing"))

    order = []
    while usage:
        (victim,) = beat()
        assert beat() == [victim]
        order.append(vacate(victim).name)
        assert beat() == []  # This was measured before the victim left.
        del usage[victim.pk]
    assert order == ["far-over", "over", "over-high", "within", "within-high"]


def test_a_node_takes_no_work_until_the_pressure_has_been_over_for_a_while(api, schedule):
    node, sandbox = fake_node("n1"), submit()
    heartbeat(node, pressure=["ephemeral-storage"])
    heartbeat(node)
    schedule()
    assert api.get("/api/v1/nodes/n1/").json()["conditions"] == ["DiskPressure"]
    assert "disk-pressure" in fresh(sandbox).suggestion
    Node.objects.update(disk_pressure_until=timezone.now())
    heartbeat(node)
    schedule()
    assert fresh(sandbox).state == "Starting"


@pytest.mark.parametrize(
    ("requests", "limits", "qos"),
    [
        ({}, {}, "BestEffort"),
        ({"disk": "1Gi"}, {}, "BestEffort"),
        ({}, {"cpu": 1, "memory": "1Gi"}, "Guaranteed"),
        ({}, {"cpu": 1}, "Burstable"),
        ({"cpu": 1, "memory": "512Mi"}, {}, "Burstable"),
        ({"cpu": "500m"}, {"cpu": 1, "memory": "1Gi"}, "Burstable"),
    ],
)
def test_a_pods_class_comes_from_what_it_states(requests, limits, qos):
    assert submit(default_requests=False, requests=requests, limits=limits).qos == qos


def test_a_cap_set_before_a_node_joins_lowers_what_it_offers():
    change_node(
        actions.declare_node(CLUSTER, "n1"),
        allocatable_cap={"cpu": 1, "memory": "1Ti", "example.com/fpga": 2},
    )
    node = fake_node("n1", cpu=4, memory="8Gi")
    assert [node.allocatable[name] for name in ("cpu", "memory", "example.com/fpga")] == [1000, 8 << 30, 2]
    change_node(node, allocatable_cap={})
    assert Node.objects.get().allocatable == registration("n1", cpu=4, memory="8Gi").allocatable
