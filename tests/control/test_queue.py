"""The live queue: order, waiting, waking, and what a pass costs."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.sandboxes.models import Sandbox
from apps.scheduling import engine
from apps.scheduling.passes import Scheduler
from apps.scheduling.view import ClusterView
from tests.support.fakes import (
    change_node,
    delete,
    fake_node,
    fresh,
    heartbeat,
    priority_class,
    reasons,
    report,
    start_all,
    submit,
    where,
)


def apart_from(app):
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": "kubernetes.io/hostname"}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def test_the_queue_is_ordered_by_priority_and_then_age(schedule):
    priority_class("high", 10, preemption_policy="Never")
    queue = [submit("old"), submit("young"), submit("urgent", priority_class="high")]
    fake_node("n1", pods=1)
    for expected in ("urgent", "old", "young"):
        schedule()
        (placed,) = [it for it in queue if fresh(it).state == "Starting"]
        assert placed.name == expected
        report(placed, "exited", exit_code=0)


def test_delete_then_create_waits_for_the_slow_teardown(schedule):
    fake_node("n1", pods=1)
    old = submit()
    schedule()
    start_all()
    delete(old)
    new = submit()
    schedule()
    assert (fresh(new).state, fresh(new).reason) == ("Pending", "Unschedulable")
    report(old, "stopped")
    schedule()
    assert where(new) == ("Starting", "n1")


@pytest.mark.parametrize("outcome", ["refused", "start-failed"])
def test_when_the_best_node_refuses_the_second_gets_it(schedule, outcome):
    fake_node("best", cpu=64)
    fake_node("second", cpu=2)
    sandbox = submit(cpu=1)
    schedule()
    assert where(sandbox) == ("Starting", "best")
    report(sandbox, outcome, message="no")
    schedule()
    assert where(sandbox) == ("Starting", "second")


def test_impossible_requests_do_not_starve_a_small_one():
    """Also while the cluster changes before every pass, which makes all of them worth another try."""
    node, scheduler = fake_node("n1"), Scheduler(ClusterView(), pass_size=5)
    priority_class("high", 10)
    for number in range(23):
        submit(cpu=f"{5000 + number}m", priority_class="high")
    small = submit()
    for number in range(5):
        change_node(node, labels={"churn": str(number)})
        scheduler.run_pass()
    assert where(small) == ("Starting", "n1")


def test_a_long_queue_is_served_in_order():
    priority_class("high", 10, preemption_policy="Never")
    low = [submit() for _ in range(6)]
    high = [submit(priority_class="high") for _ in range(7)]
    scheduler = Scheduler(ClusterView(), pass_size=2)
    fake_node("n1", pods=8)
    while scheduler.run_pass():
        pass
    assert set(Sandbox.objects.filter(state="Starting")) == {*high, low[0]}


def test_room_freed_during_a_pass_is_used_without_a_sweep(scheduler, schedule, during_the_next_pass):
    fake_node("n1", pods=1)
    old = submit()
    schedule()
    new = submit()
    during_the_next_pass(lambda: report(old, "exited", exit_code=0))
    assert scheduler.run_pass(), "the pass must ask for another"
    assert fresh(new).state == "Pending"
    scheduler.run_pass()
    assert where(new) == ("Starting", "n1")


@pytest.mark.parametrize("rule", ["room", "anti-affinity"])
def test_a_plan_that_another_scheduler_overtook_is_not_committed(rule, scheduler, during_the_next_pass):
    priority_class("high", 10, preemption_policy="Never")
    fake_node("n1", pods=1 if rule == "room" else 10)
    mine = submit(affinity=apart_from("rival"))

    def overtake():
        submit("rival", priority_class="high", labels={"app": "rival"} if rule != "room" else {})
        Scheduler(ClusterView(), pass_size=1).run_pass()

    during_the_next_pass(overtake)
    scheduler.run_pass()
    assert Sandbox.objects.get(state="Starting").name == "rival"
    assert fresh(mine).state == "Pending"


def test_a_sandbox_deleted_during_a_pass_is_not_bound(schedule, during_the_next_pass):
    fake_node("n1", pods=1)
    first, second = submit(), submit()
    during_the_next_pass(lambda: delete(first))
    schedule()
    assert [where(first), where(second)] == [("Deleted", None), ("Starting", "n1")]


@pytest.mark.parametrize(
    ("obstacle", "cure"),
    [
        (lambda n: change_node(n, cordoned=True), lambda n: change_node(n, cordoned=False)),
        (
            lambda n: change_node(n, taints=[{"key": "a", "effect": "NoSchedule"}]),
            lambda n: change_node(n, taints=[]),
        ),
        (lambda n: change_node(n, labels={"disk": None}), lambda n: change_node(n, labels={"disk": "ssd"})),
        (lambda n: heartbeat(n, ready=False), heartbeat),
        (lambda n: change_node(n, cordoned=True), lambda n: fake_node("n2", labels={"disk": "ssd"})),
    ],
)
def test_a_change_that_helps_wakes_the_queue(obstacle, cure, schedule, wakes):
    node = fake_node("n1", labels={"disk": "ssd"})
    obstacle(node)
    sandbox = submit(node_selector={"disk": "ssd"})
    schedule()
    assert fresh(sandbox).state == "Pending"
    with wakes():
        cure(node)
    schedule()
    assert fresh(sandbox).state == "Starting"


def test_relabelling_a_neighbour_wakes_the_queue(api, schedule, wakes):
    fake_node("n1")
    submit("neighbour", labels={"app": "web"})
    sandbox = submit(affinity=apart_from("web"))
    schedule()
    assert fresh(sandbox).state == "Pending"
    with wakes():
        api.patch("/api/v1/sandboxes/neighbour/", {"labels": {"app": None}})
    schedule()
    assert fresh(sandbox).state == "Starting"


def test_a_node_starts_only_so_many_at_once(schedule, wakes):
    fake_node("n1", max_starts=2)
    sandboxes = [submit() for _ in range(3)]
    schedule()
    assert [fresh(it).reason for it in sandboxes] == ["Scheduled", "Scheduled", "Throttled"]
    with wakes():
        report(sandboxes[0], "running")
    schedule()
    assert fresh(sandboxes[2]).state == "Starting"


def test_the_memory_of_vms_is_capped_whatever_they_request(schedule):
    fake_node("n1", vm_memory_cap=1 << 30)
    sandboxes = [submit(requests={"memory": 0}, limits={"memory": "300Mi"}) for _ in range(3)]
    schedule()
    assert [fresh(it).state for it in sandboxes] == ["Starting", "Starting", "Pending"]


def test_a_waiting_sandbox_says_why_and_what_would_help(api, schedule):
    for name in ("n1", "n2"):
        fake_node(name)
    change_node(fake_node("gpu"), taints=[{"key": "gpu", "value": "true", "effect": "NoSchedule"}])
    *_, third = [submit(labels={"app": "web"}, affinity=apart_from("web")) for _ in range(3)]
    schedule()
    shown = api.get(f"/api/v1/sandboxes/{third.pk}/").json()
    assert shown["message"].startswith(
        "0/3 nodes are available: 1 node(s) had untolerated taint(s), "
        "2 node(s) didn't match pod anti-affinity rules. preemption: 0/3"
    )
    assert shown["suggestion"] == "tolerate gpu=true:NoSchedule and gpu fits"


def test_waiting_takes_bounded_space_and_writes_only_news(schedule):
    sandbox = submit(cpu=8)
    for number in range(5):
        node = fake_node(f"n{number}")
        schedule()
    assert (reasons(sandbox), sandbox.decisions.count()) == (["Created", "Unschedulable"], 1)
    version = fresh(sandbox).version
    change_node(node, labels={"no": "help"})
    schedule()
    assert fresh(sandbox).version == version


def test_a_row_that_breaks_the_scheduler_does_not_wedge_the_queue(schedule):
    fake_node("n1")
    broken, sound = submit(), submit()
    Sandbox.objects.filter(pk=broken.pk).update(placement={"tolerations": 7})
    schedule()
    assert [fresh(broken).reason, fresh(sound).state] == ["Unschedulable", "Starting"]


def test_queries_do_not_grow_with_nodes_or_sandboxes():
    def queries_of_a_first_pass(count, prefix):
        for number in range(count):
            fake_node(f"{prefix}{number}", pods=2)
            submit(cpu=1)
            submit(cpu=f"{9000 + number}m")
        with CaptureQueriesContext(connection) as queries:
            Scheduler(ClusterView()).run_pass()
        return len(queries)

    queries_of_a_first_pass(1, "first")
    assert queries_of_a_first_pass(3, "few") == queries_of_a_first_pass(30, "many")
    assert Sandbox.objects.filter(state="Starting").count() == 34


def test_a_pass_reads_again_only_the_node_that_changed(schedule, monkeypatch):
    nodes = [fake_node(f"n{number}") for number in range(5)]
    sandboxes = [submit(node_name=node.name) for node in nodes]
    schedule()
    report(sandboxes[0], "running")
    heartbeat(nodes[1], usage={"cpu": 5})
    read, build = [], engine.Workload
    monkeypatch.setattr(engine, "Workload", lambda **fields: read.append(fields["key"]) or build(**fields))
    schedule()
    assert read == [sandboxes[0].pk]
