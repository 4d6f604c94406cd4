import pytest
from django.utils import timezone

from apps.accounts.actors import CLUSTER
from apps.common.errors import Conflict, Invalid
from apps.sandboxes.actions import blobs
from apps.sandboxes.actions.pausing import pause_sandbox, resume_sandbox
from apps.sandboxes.actions.snapshots import delete_snapshot, make_forks, roll_back, take_snapshot
from apps.sandboxes.models import Blob, Snapshot
from cubespec.requests import Fork
from tests.control.conftest import caller
from tests.support.fakes import (
    delete,
    fake_node,
    fresh,
    priority_class,
    report,
    save,
    submit,
    vacate,
    volume,
    where,
)


@pytest.fixture
def box(running):
    fake_node("n1", pods=1)
    return running("box", command=["work"], lifetime=100)


@pytest.fixture
def snapshot(box):
    take_snapshot(CLUSTER, box, "good")
    save(box)
    return Snapshot.objects.get()


def test_a_sandbox_keeps_its_place_while_it_is_saved(box, schedule):
    expires_at = fresh(box).expires_at
    take_snapshot(CLUSTER, box, "good")
    resume_sandbox(CLUSTER, box)
    priority_class("high", 9)
    high = submit(priority_class="high")
    schedule()
    assert (where(high), fresh(high).nominated_node) == (("Pending", None), "")
    after = save(box)
    assert (after.state, after.ready, after.saved_state, after.expires_at) == (
        "Running",
        True,
        {},
        expires_at,
    )
    assert Snapshot.objects.get().state == "Ready"
    schedule()
    assert fresh(box).reason == "Preempted"


@pytest.mark.parametrize(
    "mishap", [delete, lambda it: report(it, "pause-failed", pause=1), lambda it: report(it, "lost")]
)
def test_a_snapshot_that_was_not_saved_cannot_be_used(box, mishap):
    take_snapshot(CLUSTER, box, "bad")
    mishap(box)
    with pytest.raises(Invalid, match="bad is Failed"):
        submit(snapshot="bad")


def test_a_paused_sandbox_is_snapshotted_and_rolled_back_where_it_lies(box, snapshot):
    vacate(pause_sandbox(CLUSTER, box))
    later = take_snapshot(CLUSTER, box, "later")
    assert later.saved_state["state"] == fresh(box).saved_state["state"] != snapshot.saved_state["state"]
    back = roll_back(CLUSTER, box, "good")
    assert (back.state, back.saved_state, back.lifetime <= 100) == ("Paused", snapshot.saved_state, True)


@pytest.mark.parametrize("last_word", [{"outcome": "stopped"}, {"outcome": "exited", "exit_code": 0}])
def test_a_rollback_waits_for_the_old_vm_however_that_ends(box, snapshot, last_word):
    assert roll_back(CLUSTER, box, "good").state == "Terminating"
    queued = report(box, **last_word)
    assert (queued.state, queued.saved_state, queued.blobs.count()) == ("Pending", snapshot.saved_state, 7)


def test_a_rollback_needs_a_sandbox_of_the_same_shape(snapshot):
    with pytest.raises(Conflict, match="its limits are not the same"):
        roll_back(CLUSTER, submit(command=["work"], limits={"memory": "1Gi"}), "good")
    with pytest.raises(Invalid, match="cannot be given limits"):
        submit(snapshot="good", limits={"memory": "1Gi"})
    with pytest.raises(Invalid, match="within the limits of snapshot good"):
        submit(snapshot="good", requests={"memory": "1Gi"})


def test_files_stay_while_a_snapshot_or_its_heir_needs_them(box, snapshot):
    def left_after_pruning():
        Blob.objects.update(used_at=timezone.now() - 2 * blobs.UNUSED_FOR)
        blobs.prune_blobs()
        return Blob.objects.count()

    assert left_after_pruning() == 7
    (fork,) = make_forks(CLUSTER, fresh(box), take_snapshot(CLUSTER, submit("heir", snapshot="good")), Fork())
    assert (fork.command, fork.lifetime) == (["work"], 100)
    delete_snapshot(CLUSTER, snapshot)
    delete(fork.project.sandboxes.get(name="heir"))
    assert left_after_pruning() == 7
    delete(fork)
    assert left_after_pruning() == 0


def test_refusals(api, box, snapshot, running):
    assert api.post("/api/v1/sandboxes/box/snapshots/", {"name": "good"}).json()["code"] == "name_in_use"
    assert api.post("/api/v1/sandboxes/box/fork/", {"count": 101}).status_code == 400
    volume("data")
    fake_node("n2")
    running("db", mounts=[{"volume": "data", "path": "/data"}])
    assert "cannot hold a volume" in api.post("/api/v1/sandboxes/db/fork/", {}).json()["message"]
    assert (
        caller("reader", role="viewer", scope="read").post("/api/v1/sandboxes/box/fork/", {}).status_code
        == 403
    )
    stranger = caller("stranger", "other", role="member")
    assert stranger.get("/api/v1/snapshots/").json()["results"] == []
    assert stranger.post("/api/v1/sandboxes/", {"snapshot": "good"}).status_code == 400


def one_fork(parent):
    snapshot = take_snapshot(CLUSTER, parent, passing=True)
    save(parent)
    return make_forks(CLUSTER, fresh(parent), Snapshot.objects.get(pk=snapshot.pk), Fork(count=1))[0]


def test_a_fork_of_a_pod_has_its_requests_and_its_class(running):
    fake_node("n1")
    parent = running(default_requests=False, limits={"cpu": 1, "memory": "2Gi"})
    fork = fresh(one_fork(parent))
    assert (fork.qos, fork.requests, fork.limits) == ("Guaranteed", parent.requests, parent.limits)


def test_the_queue_timeout_does_not_hold_for_a_fork_that_is_paused(running):
    fake_node("n1")
    fork = one_fork(running(queue_timeout=60))
    assert fork.start_by
    assert (pause_sandbox(CLUSTER, fork).state, fresh(fork).start_by) == ("Paused", None)
