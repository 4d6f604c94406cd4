from datetime import timedelta

import pytest
from django.conf import settings
from django.utils import timezone

from apps.common.errors import Conflict
from apps.sandboxes.actions import changes
from apps.sandboxes.actions.deadlines import enforce_deadlines, prune_sandboxes
from apps.sandboxes.actions.reports import record_report
from apps.sandboxes.models import Event, Sandbox
from apps.sandboxes.states import State
from cubespec.messages import Report
from tests.support.fakes import delete, fake_node, fresh, heartbeat, let_pass, reasons, report, submit, where


@pytest.fixture
def node():
    return fake_node("n1")


@pytest.fixture
def starting(node, schedule):
    sandbox = submit("job", lifetime=100)
    schedule()
    return fresh(sandbox)


@pytest.mark.parametrize(
    ("steps", "state"),
    [([], "Starting"), (["running"], "Running"), (["running", "exited"], "Succeeded"), (["lost"], "Failed")],
)
def test_delete_works_in_every_state(api, starting, steps, state):
    for outcome in steps:
        report(starting, outcome, exit_code=0)
    assert fresh(starting).state == state
    url = f"/api/v1/sandboxes/{starting.pk}/"
    if state in ("Starting", "Running"):
        assert [api.delete(url).status_code, api.delete(url).json()["state"]] == [202, "Terminating"]
        assert report(starting, "running").state == "Terminating"
        report(starting, "stopped")
    else:
        assert api.delete(url).status_code == 204
    assert api.get(url).status_code == 404
    assert [it["reason"] for it in api.get(f"{url}events/").json()["results"]].count("Deleted") == 1


def test_an_exit_status_decides_between_success_and_failure(starting):
    ended = report(starting, "exited", exit_code=3, reason="Error")
    assert (ended.state, ended.exit_code, ended.reason) == ("Failed", 3, "Error")


def test_doubled_and_late_reports_change_nothing(starting):
    running = report(starting, "running")
    assert report(starting, "running").version == running.version
    ended = report(starting, "exited", exit_code=0)
    assert report(starting, "running").version == report(starting, "lost").version == ended.version


def test_a_report_on_an_earlier_placement_is_refused(node, starting, schedule):
    report(starting, "refused")
    let_pass(starting, "deadline")
    schedule()
    assert (*where(starting), fresh(starting).generation) == ("Starting", "n1", 2)
    with pytest.raises(Conflict):
        record_report(node, starting.pk, Report(generation=1, outcome="running"))


def test_a_start_is_tried_three_times(starting, schedule):
    for expected in ("Pending", "Pending", "Failed"):
        assert report(starting, "start-failed", message="kernel panic").state == expected
        if expected == "Pending":
            schedule()
            assert fresh(starting).state == "Pending"
            let_pass(starting, "deadline")
            schedule()
    assert fresh(starting).message == "On n1: kernel panic"
    assert reasons(starting).count("StartFailed") == 3


def test_the_lifetime_counts_from_the_start_and_can_be_extended(api, starting):
    assert starting.expires_at is None
    running = report(starting, "running")
    assert running.expires_at - running.started_at == timedelta(seconds=100)
    api.post("/api/v1/sandboxes/job/extend/", {"lifetime": 5000})
    assert fresh(starting).expires_at >= running.started_at + timedelta(seconds=5000)
    enforce_deadlines()
    assert fresh(starting).state == "Running"
    let_pass(starting, "expires_at")
    assert api.post("/api/v1/sandboxes/job/extend/", {"lifetime": 1}).status_code == 409
    report(starting, "stopped")
    assert "Its lifetime ended" in api.get("/api/v1/sandboxes/job/").json()["message"]


def test_an_overdue_start_is_torn_down_before_it_is_tried_again(starting):
    let_pass(starting, "deadline")
    assert where(starting) == ("Terminating", "n1")
    report(starting, "stopped")
    assert where(starting) == ("Pending", None)


def test_only_a_node_that_is_down_can_be_passed_over(node, starting):
    assert delete(starting, force=True).state == "Terminating"
    heartbeat(node, ready=False)
    let_pass(starting, "deadline")
    assert (fresh(starting).state, reasons(starting)[-1]) == ("Terminating", "TeardownOverdue")
    assert delete(starting, force=True).state == "Deleted"


def test_the_state_machine_refuses_a_shortcut(starting):
    with pytest.raises(changes.IllegalTransition):
        changes.move(starting, State.DELETED, "", "")
    report(starting, "running")
    with pytest.raises(changes.IllegalTransition):
        changes.move(starting, State.PENDING, "", "")


def test_what_ended_long_ago_is_pruned(starting):
    kept = submit()
    report(starting, "exited", exit_code=0)
    for state in ("Succeeded", "Deleted"):
        prune_sandboxes()
        assert fresh(starting).state == state
        Sandbox.objects.filter(pk=starting.pk).update(ended_at=timezone.now() - 2 * settings.RETENTION)
        prune_sandboxes()
    assert list(Sandbox.objects.all()) == [kept]
    assert Event.objects.count() == 1


def test_a_sandbox_that_never_ran_still_expires(starting):
    report(starting, "exited", exit_code=127)
    let_pass(starting, "expires_at")
    assert fresh(starting).state == "Deleted"


def test_a_refusal_that_arrives_after_the_start_is_ignored(node, running):
    assert report(running(), "refused").state == "Running"
