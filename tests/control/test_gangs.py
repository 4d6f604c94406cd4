import pytest

from apps.accounts.actors import CLUSTER
from apps.jobs.actions import controller
from apps.nodes.actions import drain_node
from apps.nodes.models import Node
from apps.sandboxes.models import Sandbox
from apps.scheduling.actions.drains import advance_drains
from apps.scheduling.view import ClusterView
from tests.support.fakes import change_node, delete, fake_node, fresh, priority_class, set_quota, submit
from tests.support.jobs import attempts, come_to_rest, exit_with, new_job, skip_backoff


@pytest.fixture
def rest(schedule):
    for name in ("n1", "n2"):
        fake_node(name, cpu=2, max_starts=1)
    return lambda: come_to_rest(schedule)


def gang(api, name, size, **fields):
    return new_job(api, name, **{"completions": size, "parallelism": size, "gang": True} | fields)


def states(job):
    return sorted(it.state for it in attempts(job).values())


def end(job):
    for sandbox in attempts(job, "Running").values():
        exit_with(sandbox, 0)


def test_its_members_are_bound_in_one_commit_past_the_cap_on_starts(api, rest, scheduler):
    gang(api, "g", 4)
    controller.sweep()
    scheduler.run_pass()
    assert states("g") == ["Starting"] * 4
    assert len({(it.placed_at, it.private_network) for it in attempts("g").values()}) == 1


@pytest.mark.parametrize("change", ["cordon", "delete"])
def test_none_is_bound_if_one_no_longer_can_be(api, rest, scheduler, during_the_next_pass, change):
    gang(api, "g", 4)
    controller.sweep()
    last, node = attempts("g")[3], Node.objects.get(name="n2")
    during_the_next_pass(lambda: change_node(node, cordoned=True) if change == "cordon" else delete(last))
    scheduler.run_pass()
    assert not Sandbox.objects.filter(state="Starting").exists()


def test_two_gangs_take_turns_and_never_half_each(api, rest):
    for name in "ab":
        gang(api, name, 3)
    rest()
    assert (states("a"), states("b")) == (["Running"] * 3, ["Pending"] * 3)
    assert attempts("b")[0].message.startswith("Its gang needs room for 3 at once, and there is room for 1.")
    end("a")
    rest()
    assert states("b") == ["Running"] * 3


def test_small_work_does_not_starve_it_nor_is_earlier_work_starved_by_it(api, rest):
    small = [submit(cpu=1, command=["work"]) for _ in range(5)]
    rest()
    gang(api, "g", 4)
    rest()
    later = submit(cpu=1, command=["work"])
    for sandbox in small:
        assert fresh(sandbox).state == "Running"
        exit_with(sandbox, 0)
        rest()
        assert fresh(later).state == "Pending"
        assert sandbox is small[-1] or "reserved for a gang" in fresh(later).message
    assert states("g") == ["Running"] * 4


def test_it_reserves_nothing_that_will_never_be_enough(api, rest):
    submit(cpu=1)
    rest()
    gang(api, "g", 4)
    rest()
    later = submit(cpu=1)
    rest()
    assert (fresh(later).state, states("g")) == ("Running", ["Pending"] * 4)


def test_it_is_preempted_and_resumed_together(api, rest):
    priority_class("high", 10)
    gang(api, "g", 4)
    rest()
    members = attempts("g")
    urgent = submit(cpu=1, priority_class="high")
    rest()
    assert (fresh(urgent).state, states("g")) == ("Running", ["Pending"] * 4)
    delete(urgent)
    rest()
    assert attempts("g", "Running") == members
    assert {it.generation for it in attempts("g").values()} == {2}


def test_a_single_sandbox_is_preempted_before_a_gang(api, rest):
    priority_class("high", 10)
    single = submit(cpu=1)
    rest()
    gang(api, "g", 3)
    rest()
    submit(cpu=1, priority_class="high")
    rest()
    assert (fresh(single).state, states("g")) == ("Pending", ["Running"] * 3)


@pytest.mark.parametrize(("size", "evicted"), [(3, 3), (5, 0)])
def test_it_preempts_only_if_all_of_it_then_fits(api, rest, size, evicted):
    priority_class("high", 10)
    low = [submit(cpu=1) for _ in range(4)]
    rest()
    gang(api, "g", size, sandbox={"priority_class": "high"})
    rest()
    assert sum(fresh(it).pauses for it in low) == states("g").count("Running") == evicted


def test_a_drain_of_one_node_pauses_all_of_it(api, rest):
    gang(api, "g", 4)
    rest()
    drain_node(CLUSTER, Node.objects.get(name="n1"))
    advance_drains(ClusterView())
    rest()
    assert states("g") == ["Pending"] * 4
    fake_node("n3", cpu=2)
    rest()
    assert states("g") == ["Running"] * 4


def test_it_gives_up_its_room_if_a_replacement_finds_none(api, rest):
    gang(api, "g", 4)
    rest()
    exit_with(attempts("g")[1], 1)
    intruder = submit(cpu=1)
    rest()
    skip_backoff()
    rest()
    assert states("g") == ["Pending"] * 4
    delete(intruder)
    rest()
    assert states("g") == ["Running"] * 4


def test_it_runs_in_waves_and_is_let_past_its_quota_only_whole(api, rest):
    set_quota(cpu=2)
    gang(api, "g", 3, completions=5)
    rest()
    assert not Sandbox.objects.exists()
    set_quota(cpu=4)
    rest()
    exit_with(attempts("g")[0], 0)
    rest()
    assert sorted(attempts("g")) == [1, 2]
    end("g")
    rest()
    assert sorted(attempts("g", "Running")) == [3, 4]


def test_only_its_job_pauses_it(api, rest):
    gang(api, "g", 2)
    rest()
    assert "Suspend Job/g" in api.post(f"/api/v1/sandboxes/{attempts('g')[0].pk}/pause/").json()["message"]
    for suspend, state in ((True, "Paused"), (False, "Running")):
        api.patch("/api/v1/jobs/g/", {"suspend": suspend})
        rest()
        assert states("g") == [state] * 2


def test_a_replacement_has_its_gangs_place_in_the_queue(api, rest):
    gang(api, "g", 2)
    rest()
    exit_with(attempts("g")[1], 1)
    rest()
    skip_backoff()
    rest()
    assert len({(it.state, it.queued_as_of) for it in attempts("g").values()}) == 1


def test_later_jobs_leave_it_the_quota_that_frees(api, rest):
    set_quota(cpu=3)
    new_job(api, "first", completions=2, parallelism=2)
    gang(api, "g", 3)
    new_job(api, "later", completions=9, parallelism=9)
    rest()
    assert "kept for the gang of Job/g" in api.get("/api/v1/jobs/later/").json()["message"]
    end("first")
    rest()
    assert (states("g"), states("later")) == (["Running"] * 3, [])
