"""NoExecute taints and drains."""

from datetime import timedelta

import pytest
from django.utils import timezone

from apps.accounts.actors import CLUSTER
from apps.accounts.models import Project
from apps.nodes.models import Node, Taint
from apps.sandboxes import owners
from apps.sandboxes.actions.requests import create_sandbox
from apps.scheduling.actions.drains import advance_drains
from apps.scheduling.actions.evictions import enforce_taints
from apps.scheduling.budgets import standings
from apps.scheduling.models import DisruptionBudget
from apps.scheduling.view import ClusterView
from cubespec.requests import NewSandbox
from tests.support.fakes import change_node, fake_node, fresh, start_all, submit, vacate, where

TAINT = {"key": "maintenance", "effect": "NoExecute"}


def tolerating(seconds=None):
    return [{**TAINT, "operator": "Exists", "tolerationSeconds": seconds}]


def states(*sandboxes):
    return [fresh(it).state for it in sandboxes]


def test_no_execute_evicts_at_once_or_when_the_toleration_ends(running):
    node = fake_node("n1")
    sandboxes = running(), running(tolerations=tolerating(300)), running(tolerations=tolerating())
    change_node(node, taints=[{**TAINT, "effect": "NoSchedule"}])
    enforce_taints()
    assert states(*sandboxes) == ["Running"] * 3
    change_node(node, taints=[TAINT])
    enforce_taints()
    assert states(*sandboxes) == ["Pausing", "Running", "Running"]
    Taint.objects.update(added_at=timezone.now() - timedelta(seconds=301))
    enforce_taints()
    assert states(*sandboxes) == ["Pausing", "Pausing", "Running"]
    assert fresh(sandboxes[1]).message == "Node n1 has the taint maintenance:NoExecute."


def test_a_toleration_that_has_ended_does_not_let_a_sandbox_back(running, schedule):
    node, sandbox = fake_node("n1"), running(tolerations=tolerating(300))
    change_node(node, taints=[TAINT])
    Taint.objects.update(added_at=timezone.now() - timedelta(seconds=301))
    enforce_taints()
    vacate(sandbox)
    newcomer = submit(tolerations=tolerating(300))
    schedule()
    assert where(sandbox) == where(newcomer) == ("Pending", None)
    change_node(node, taints=[])
    schedule()
    assert where(sandbox) == ("Starting", "n1")


@pytest.fixture
def drain(api):
    def advance():
        advance_drains(ClusterView())
        return Node.objects.get(name="n1").drain_started_at

    return lambda: api.post("/api/v1/nodes/n1/drain/") and advance


def test_a_drain_moves_one_at_a_time_within_a_budget(api, running, schedule, drain):
    fake_node("n1")
    replicas = [running(labels={"app": "db"}) for _ in range(2)]
    fake_node("n2")
    budget = {"name": "db", "selector": {"matchLabels": {"app": "db"}}, "max_unavailable": 1}
    api.post("/api/v1/disruption-budgets/", budget)
    advance = drain()
    for moving, staying in (replicas, replicas[::-1]):
        for step in (lambda _: None, vacate, lambda _: schedule()):
            step(moving)
            assert advance() or staying is replicas[0]
            assert fresh(moving).state != "Running"
            assert fresh(staying).state == "Running"
        start_all()
    assert advance() is None
    assert [where(it) for it in replicas] == [("Running", "n2")] * 2
    assert Node.objects.get(name="n1").cordoned


def test_uncordoning_calls_a_drain_off(running, drain):
    node, sandbox = fake_node("n1"), running()
    advance = drain()
    change_node(node, cordoned=False)
    assert (advance(), fresh(sandbox).state) == (None, "Running")


def test_one_that_tolerates_the_cordon_does_not_keep_a_drain_going(running, schedule, drain):
    fake_node("n1")
    sandbox, advance = running(tolerations=[{"operator": "Exists"}]), drain()
    assert advance()
    vacate(sandbox)
    schedule()
    assert (advance(), where(sandbox)) == (None, ("Starting", "n1"))


def test_a_toleration_without_a_limit_outlasts_one_with(running):
    node, sandbox = fake_node("n1"), running(tolerations=[*tolerating(0), {"operator": "Exists"}])
    change_node(node, taints=[TAINT])
    enforce_taints()
    assert states(sandbox) == ["Running"]


def test_terminated_sandboxes_do_not_refill_a_budget(api, running, drain):
    fake_node("n1")
    replicas = [running(labels={"app": "db"}, on_eviction="Terminate") for _ in range(3)]
    budget = {"name": "db", "selector": {"matchLabels": {"app": "db"}}, "max_unavailable": 1}
    api.post("/api/v1/disruption-budgets/", budget)
    advance = drain()
    advance()
    vacate(replicas[0])
    advance()
    assert states(*replicas) == ["Failed", "Running", "Running"]


def test_a_sandbox_on_a_silent_node_is_not_healthy_for_its_budget(api, running):
    fake_node("n1"), fake_node("n2")
    for node in ("n1", "n2"):
        running(node_name=node, labels={"app": "web"})
    budget = DisruptionBudget.objects.create(
        project=Project.objects.get(name="default"), name="web", selector={}, min_available=1
    )
    assert standings([budget])[budget.pk].budget.allowed == 1
    Node.objects.filter(name="n1").update(ready=False)
    assert standings([budget])[budget.pk].budget.allowed == 0


@pytest.mark.parametrize(
    ("owner", "state"), [("Deployment/web", "Terminating"), ("Patient/batch", "Pausing")]
)
def test_the_owners_policy_says_what_an_eviction_does(schedule, owner, state):
    owners.register("Patient/", owners.OwnerPolicy())
    node, (sandbox, _) = fake_node("n1"), create_sandbox(CLUSTER, NewSandbox(), owner=owner)
    schedule()
    start_all()
    change_node(node, taints=[TAINT])
    enforce_taints()
    assert fresh(sandbox).state == state
