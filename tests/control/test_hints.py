"""A waiting sandbox is tried again only after a change that could help it, and like ones are tried once."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.sandboxes.models import Sandbox
from apps.scheduling import engine, waiting
from apps.scheduling.passes import Scheduler
from apps.scheduling.view import ClusterView
from tests.control.conftest import settle
from tests.control.test_heartbeats import SNAPSHOT
from tests.control.test_queue import apart_from
from tests.support.fakes import change_node, delete, fake_node, fresh, heartbeat, report, submit, where


@pytest.fixture
def tried(monkeypatch):
    """The names of the sandboxes that the engine is asked about."""
    names, decide = [], engine.decide

    def counted(cluster, workload, *args, **options):
        names.append(workload.name)
        return decide(cluster, workload, *args, **options)

    monkeypatch.setattr(engine, "decide", counted)
    return names


def come_and_go(schedule, **fields):
    sandbox = submit("passing", **fields)
    for step in (
        lambda: None,
        lambda: report(sandbox, "running"),
        lambda: delete(sandbox),
        lambda: report(sandbox, "stopped"),
    ):
        step()
        schedule()


@pytest.mark.parametrize(
    "rule", [{"node_selector": {"no": "where"}}, {"cpu": 50}, {"node_name": "full", "cpu": 1}]
)
def test_others_coming_and_going_do_not_wake_it(schedule, running, tried, rule):
    node = fake_node("n1")
    fake_node("full", cpu=1)
    running(node_name="full", cpu=1)
    submit("hopeless", **rule)
    schedule()
    tried.clear()
    come_and_go(schedule, node_name="n1")
    heartbeat(node, snapshots=[SNAPSHOT])
    schedule()
    assert tried == ["passing"]
    change_node(node, labels={"a": "b"})
    schedule()
    assert tried == ["passing", "hopeless"]


def test_like_sandboxes_are_tried_once_and_served_in_order(schedule, running, tried):
    fake_node("n1", pods=2)
    first, _ = running(), running()
    queue = [submit(f"w{it}", labels={"index": str(it)}) for it in range(30)]
    tried.clear()
    schedule()
    assert (tried, {fresh(it).reason for it in queue}) == (["w0"], {"Unschedulable"})
    report(first, "exited", exit_code=0)
    schedule()
    assert (tried, where(queue[0])) == (["w0", "w0", "w1"], ("Starting", "n1"))


def test_sandboxes_that_a_rule_tells_apart_are_not_alike(schedule, running):
    fake_node("n1", pods=2)
    first, second = running(), running()
    shunned, welcome = submit(labels={"app": "web"}), submit(labels={"app": "other"})
    schedule()
    Sandbox.objects.filter(pk=(hermit := submit(affinity=apart_from("web"))).pk).update(
        created_at=first.created_at
    )
    for sandbox in (first, second):
        report(sandbox, "exited", exit_code=0)
    schedule()
    assert [fresh(it).state for it in (hermit, shunned, welcome)] == ["Starting", "Pending", "Starting"]


def test_an_arrival_wakes_one_that_waits_for_company(schedule):
    fake_node("n1")
    lonely = submit(affinity={"podAffinity": apart_from("web")["podAntiAffinity"]})
    schedule()
    submit(labels={"app": "web"})
    schedule()
    assert where(lonely) == ("Starting", "n1")


def test_a_pass_costs_the_same_queries_however_many_are_hopeless(schedule):
    def queries():
        with CaptureQueriesContext(connection) as made:
            come_and_go(schedule)
        return len(made)

    fake_node("n1")
    queries()
    at_rest = queries()
    for number in range(30):
        submit(node_selector={"no": str(number)})
    schedule()
    queries()
    assert queries() == at_rest


def test_another_scheduler_takes_over_those_that_this_one_has_tried(schedule, running):
    fake_node("n1", pods=1)
    first, other = running(), Scheduler(ClusterView())
    settle(other)
    second = submit()
    schedule()
    report(first, "exited", exit_code=0)
    settle(other)
    assert where(second) == ("Starting", "n1")


def test_the_sweep_repairs_a_missed_hint(scheduler, schedule, running, monkeypatch):
    fake_node("n1", pods=1)
    first, second = running(), submit()
    schedule()
    monkeypatch.setattr(ClusterView, "take_changes", lambda _: set())
    report(first, "exited", exit_code=0)
    schedule()
    assert fresh(second).state == "Pending"
    monkeypatch.setattr(waiting, "REVIEWED_AFTER_SECONDS", 0)
    scheduler.run_pass(reviews=True)
    assert where(second) == ("Starting", "n1")


def test_a_large_group_hears_of_a_new_answer_over_some_sweeps(scheduler, schedule, monkeypatch):
    def told():
        return Sandbox.objects.filter(message__startswith="0/2").count()

    monkeypatch.setattr(waiting, "REWORDED_AT_ONCE", 2)
    monkeypatch.setattr(waiting, "REWORDED_IN_A_SWEEP", 4)
    fake_node("n1")
    for _ in range(9):
        submit(cpu=50)
    schedule()
    fake_node("n2")
    schedule()
    seen = [told()]
    for _ in range(2):
        scheduler.run_pass(reviews=True)
        seen.append(told())
    assert seen == [3, 7, 9]


def test_a_saturated_node_takes_no_starts_until_it_has_eased(api, schedule, wakes):
    busy = fake_node("busy", cpu=64)
    fake_node("small", pods=1)
    heartbeat(busy, cpu_saturated=True)
    first, second = submit(), submit()
    schedule()
    assert (where(first), fresh(second).reason) == (("Starting", "small"), "CpuSaturated")
    assert "1 node(s) had a saturated CPU" in fresh(second).message
    assert api.get("/api/v1/nodes/busy/").json()["conditions"] == ["CpuSaturated"]
    with wakes():
        heartbeat(busy)
    schedule()
    assert where(second) == ("Starting", "busy")


def test_schedulers_that_met_the_nodes_in_different_orders_agree(schedule):
    for name in "bca":
        fake_node(name)
        schedule()
    sandbox = submit(node_selector={"no": "where"})
    schedule()
    version = fresh(sandbox).version
    settle(Scheduler(ClusterView()))
    assert (fresh(sandbox).version, fresh(sandbox).suggestion.endswith("and a fits")) == (version, True)
