"""The periodic tasks: how often they run, and what one bad row does to them."""

import pytest
from django.conf import settings
from django.utils import timezone

from apps.accounts.actors import CLUSTER
from apps.common import hints
from apps.deployments import tasks as deployments
from apps.deployments.actions.changes import SWEEP_TASK
from apps.nodes.actions import drain_node
from apps.sandboxes.models import Sandbox
from apps.scheduling import tasks
from apps.scheduling.models import Decision
from tests.support.fakes import change_node, fake_node, start_all, submit, where


@pytest.mark.django_db(transaction=True)
def test_fifty_replicas_start_with_a_few_sweeps(api, schedule):
    (queues := hints.shared_redis()).flushall()
    fake_node("n1", cpu=64)
    api.post("/api/v1/deployments/", {"name": "web", "replicas": 50, "sandbox": {}})
    sweeps = 0
    while message := queues.rpop("control"):
        if SWEEP_TASK.encode() in message:
            sweeps += 1
            deployments.sweep()
            schedule()
            start_all()
    assert api.get("/api/v1/deployments/web/").json()["available_replicas"] == 50
    assert sweeps <= 4


def test_a_row_that_raises_is_set_aside(running, caplog):
    tainted, drained = fake_node("tainted"), fake_node("drained")
    fake_node("spare")
    pinned = [running(node_name=it.name) for it in (tainted, tainted, drained, drained)]
    Sandbox.objects.filter(pk__in=[pinned[0].pk, pinned[2].pk]).update(placement={"tolerations": 7})
    change_node(tainted, taints=[{"key": "gone", "effect": "NoExecute"}])
    drain_node(CLUSTER, drained)
    waiting = submit()
    tasks.sweep()
    assert [where(it)[0] for it in pinned] == ["Running", "Pausing"] * 2
    assert where(waiting) == ("Starting", "spare")
    assert pinned[0].pk in caplog.text


def test_a_step_that_raises_does_not_stop_those_after_it(monkeypatch):
    def enforce_taints():
        raise RuntimeError

    monkeypatch.setattr(tasks, "enforce_taints", enforce_taints)
    fake_node("n1")
    sandbox = submit()
    tasks.sweep()
    assert where(sandbox) == ("Starting", "n1")


def test_decisions_are_pruned_by_age(running):
    fake_node("n1")
    old, new = running(), running()
    old.decisions.update(at=timezone.now() - settings.EVENT_RETENTION)
    tasks.prune()
    assert [it.sandbox_id for it in Decision.objects.all()] == [new.pk]
