import pytest
from django.utils import timezone

from apps.sandboxes.actions import reports, restarts
from apps.sandboxes.actions.changes import locked
from apps.sandboxes.models import Sandbox
from apps.scheduling.actions.evictions import enforce_taints
from tests.support.fakes import change_node, delete, fake_node, fresh, let_pass, report, submit, where


@pytest.fixture(autouse=True)
def node():
    return fake_node("n1", pods=1)


@pytest.mark.parametrize(
    ("policy", "after_success", "after_failure"),
    [
        ("Never", "Succeeded", "Failed"),
        ("OnFailure", "Succeeded", "Restarting"),
        ("Always", "Restarting", "Restarting"),
    ],
)
def test_the_policy_says_which_ends_are_final(running, policy, after_success, after_failure):
    fake_node("n2")
    ends = [report(running(restart_policy=policy), "exited", exit_code=code).state for code in (0, 1)]
    assert ends == [after_success, after_failure]


def crash(sandbox):
    seconds = round((report(sandbox, "exited", exit_code=1).deadline - timezone.now()).total_seconds())
    let_pass(sandbox, "deadline")
    report(sandbox, "running")
    return seconds


def test_the_backoff_doubles_to_five_minutes_and_a_steady_run_resets_it(running):
    sandbox = running(restart_policy="Always")
    assert [crash(sandbox) for _ in range(8)] == [0, 10, 20, 40, 80, 160, 300, 300]
    Sandbox.objects.update(started_at=timezone.now() - 2 * restarts.STEADY_AFTER)
    assert [crash(sandbox) for _ in range(2)] == [0, 10]
    assert (fresh(sandbox).restarts, fresh(sandbox).generation) == (10, 11)


@pytest.mark.parametrize("is_node_lost", [False, True])
def test_a_restart_counts_also_if_the_sandbox_loses_its_place_first(node, running, schedule, is_node_lost):
    sandbox = report(running(restart_policy="Always"), "exited", exit_code=1)
    fake_node("n2")
    change_node(node, taints=[{"key": "repair", "effect": "NoExecute"}])
    if is_node_lost:
        reports.give_up_on_node(locked(sandbox))
    else:
        enforce_taints()
        report(sandbox, "stopped")
    schedule()
    assert (where(sandbox), fresh(sandbox).restarts) == (("Starting", "n2"), 1)


def test_it_keeps_its_room_and_what_is_left_of_its_lifetime(running, schedule):
    sandbox, other = running(restart_policy="Always", lifetime=1000), submit()
    Sandbox.objects.filter(pk=sandbox.pk).update(expires_at=timezone.now() + restarts.STEADY_AFTER / 10)
    report(sandbox, "exited", exit_code=1)
    report(sandbox, "exited", exit_code=1)  # A report may come twice.
    schedule()
    assert (where(other), fresh(sandbox).quick_exits) == (("Pending", None), 1)
    assert 50 < fresh(sandbox).lifetime <= 60


def test_while_it_backs_off_it_can_be_evicted_or_deleted(node, running, schedule):
    sandbox = report(running(restart_policy="Always"), "exited", exit_code=1)
    change_node(node, taints=[{"key": "down", "effect": "NoExecute"}])
    enforce_taints()
    assert report(sandbox, "stopped").state == "Pending"
    fake_node("n2")
    schedule()
    delete(report(sandbox, "exited", exit_code=1))
    assert report(sandbox, "stopped").state == "Deleted"


@pytest.mark.parametrize(("policy", "state"), [("OnFailure", "Pending"), ("Never", "Failed")])
def test_one_lost_with_its_node_starts_elsewhere_if_its_policy_asks(running, policy, state):
    sandbox = running(restart_policy=policy)
    reports.give_up_on_node(locked(sandbox))
    assert (fresh(sandbox).state, fresh(sandbox).reason) == (state, "NodeLost")
