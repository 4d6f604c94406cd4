from datetime import timedelta

import pytest
from django.utils import timezone

from apps.accounts.actors import CLUSTER
from apps.nodes.models import Node, Taint
from apps.sandboxes.actions.pausing import pause_sandbox
from apps.scheduling.actions import evictions
from apps.scheduling.actions.evictions import enforce_taints, watch_nodes
from apps.scheduling.models import BindingLock
from tests.support.fakes import change_node, delete, fake_node, fresh, heartbeat, save, submit, where


@pytest.fixture
def nodes():
    return [fake_node(f"n{number}") for number in range(3)]


def sweep():
    watch_nodes()
    enforce_taints()


def silence(*nodes):
    Node.objects.filter(pk__in=[it.pk for it in nodes]).update(heartbeat_due_at=timezone.now())


def age_taints(seconds):
    Taint.objects.update(added_at=timezone.now() - timedelta(seconds=seconds))


def test_a_nodes_condition_shows_as_a_taint(nodes):
    silence(nodes[0])
    heartbeat(nodes[1], ready=False)
    sweep()
    assert dict(Taint.objects.values_list("node__name", "key")) == {
        "n0": "node.kubernetes.io/unreachable",
        "n1": "node.kubernetes.io/not-ready",
    }
    for node in nodes:
        heartbeat(node)
    assert not Taint.objects.exists()


def test_after_five_minutes_a_silent_node_is_given_up(nodes, running, schedule):
    for node in nodes[1:]:
        change_node(node, cordoned=True)
    plain, saved, deleted, loyal = (
        running(),
        running(),
        running(),
        running(tolerations=[{"operator": "Exists"}]),
    )
    save(pause_sandbox(CLUSTER, saved))
    delete(deleted)
    starting = submit()
    schedule()
    change_node(nodes[1], cordoned=False)
    silence(nodes[0])
    sweep()
    age_taints(200)
    sweep()
    everyone = plain, saved, deleted, loyal, starting
    assert [fresh(it).state for it in everyone] == [
        "Running",
        "Pausing",
        "Terminating",
        "Running",
        "Starting",
    ]
    age_taints(301)
    sweep()
    schedule()
    assert [fresh(it).state for it in everyone] == ["Failed", "Paused", "Deleted", "Running", "Starting"]
    assert (fresh(plain).reason, where(starting)[1]) == ("NodeLost", "n1")


def test_when_most_nodes_go_silent_nothing_is_given_up(nodes, running):
    sandbox = running(node_name="n0")
    silence(*nodes[:2])
    sweep()
    age_taints(1000)
    sweep()
    heartbeat(nodes[1])  # The last one back is not evicted for being last.
    sweep()
    assert fresh(sandbox).state == "Running"
    age_taints(301)
    sweep()
    assert fresh(sandbox).state == "Failed"


def test_an_outage_of_the_control_plane_is_not_held_against_the_nodes(nodes, running):
    sandbox = running(node_name="n0")
    toleration = {"key": "own", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 500}
    outstaying = running(node_name="n2", tolerations=[toleration])
    change_node(nodes[2], taints=[{"key": "own", "effect": "NoExecute"}])
    silence(nodes[0])
    sweep()
    age_taints(1000)
    silence(*nodes)
    BindingLock.objects.update(swept_at=timezone.now() - timedelta(seconds=1000))
    sweep()
    assert list(Node.objects.filter(ready=True)) == nodes[1:]
    assert [fresh(sandbox).state, fresh(outstaying).state] == ["Running", "Pausing"]


def test_a_scheduler_that_has_just_started_records_its_first_sweep(db, monkeypatch):
    sweep()
    monkeypatch.setattr(evictions, "STARTED_AT", started := timezone.now())
    sweep()
    assert (first := BindingLock.objects.get().swept_at) >= started
    sweep()
    assert BindingLock.objects.get().swept_at == first
