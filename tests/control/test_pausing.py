import hashlib
import os
from pathlib import Path

import pytest
from django.core.files.storage import storages
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone

from apps.accounts.actors import CLUSTER
from apps.sandboxes.actions import blobs, changes
from apps.sandboxes.actions.pausing import pause_sandbox, resume_sandbox
from apps.sandboxes.models import Blob
from tests.control.test_nodes import as_node
from tests.support.fakes import (
    change_node,
    delete,
    fake_node,
    fake_state,
    fresh,
    let_pass,
    report,
    save,
    submit,
    vacate,
    where,
)


@pytest.fixture
def node():
    return fake_node("n1", pods=1)


@pytest.fixture
def pausing(node, running):
    return pause_sandbox(CLUSTER, running("job"))


def goal(node, sandbox):
    return as_node(node).get(f"/node/v1/sandboxes/{sandbox.pk}/").json()["goal"]


def test_the_vm_goes_only_after_its_state_is_recorded_and_its_room_only_after_that(node, pausing, schedule):
    other = submit()
    assert goal(node, pausing) == "pause"
    assert (save(pausing).state, goal(node, pausing)) == ("Pausing", "stop")
    schedule()
    assert fresh(other).state == "Pending"
    assert report(pausing, "stopped").state == "Paused"
    schedule()
    assert fresh(other).state == "Starting"


def test_a_state_with_a_part_missing_is_not_accepted(pausing):
    state = fake_state(pausing) | {"memory": "0" * 64}
    assert report(pausing, "saved", pause=1, saved=state).state == "Running"


def test_the_late_save_of_a_pause_that_was_given_up_is_ignored(node, pausing):
    let_pass(pausing, "deadline")
    assert (fresh(pausing).reason, goal(node, pausing)) == ("PauseFailed", "run")
    pause_sandbox(CLUSTER, pausing)
    assert not report(pausing, "saved", pause=1, saved=fake_state(pausing)).is_saved


@pytest.mark.parametrize(("saved", "state"), [(False, "Failed"), (True, "Paused")])
def test_a_vm_lost_while_pausing_is_lost_only_if_it_was_not_saved(pausing, saved, state):
    if saved:
        save(pausing)
    assert report(pausing, "lost").state == state


def test_resuming_while_it_pauses_queues_it(api, pausing):
    api.post("/api/v1/sandboxes/job/resume/")
    assert vacate(pausing).state == "Pending"
    assert api.post("/api/v1/sandboxes/job/pause/").json()["state"] == "Paused"


def test_resume_prefers_its_node_and_needs_one_that_can_load_it(node, pausing, schedule):
    vacate(pausing)
    fake_node("roomy", cpu=1000, platform="another")
    fake_node("alike", cpu=1000)
    resume_sandbox(CLUSTER, pausing)
    schedule()
    assert where(pausing) == ("Starting", "n1")
    report(pausing, "refused")
    schedule()
    assert where(pausing) == ("Starting", "alike")
    report(pausing, "refused")
    schedule()
    assert "1 node(s) could not load the paused state" in fresh(pausing).message


def test_a_resume_that_keeps_failing_keeps_the_state_for_ever(pausing, schedule):
    state = vacate(pausing).saved_state
    resume_sandbox(CLUSTER, pausing)
    for _ in range(3):
        schedule()
        if report(pausing, "start-failed", message="damaged").state == "Pending":
            let_pass(pausing, "deadline")
    now = fresh(pausing)
    assert (now.state, now.reason, now.saved_state, now.expires_at) == ("Paused", "ResumeFailed", state, None)


def test_what_a_user_paused_is_collected_in_time(api, pausing):
    vacate(pausing)
    let_pass(pausing, "expires_at")
    assert "paused for too long" in api.get("/api/v1/sandboxes/job/").json()["message"]


@pytest.mark.parametrize("stage", [lambda _: None, save, vacate], ids=["saving", "saved", "paused"])
def test_delete_works_at_every_stage_and_frees_the_state(pausing, stage):
    stage(pausing)
    if delete(pausing).state == "Terminating":
        report(pausing, "stopped")
    assert (fresh(pausing).state, fresh(pausing).saved_state, pausing.blobs.count()) == ("Deleted", {}, 0)


def test_only_old_files_that_nothing_uses_are_pruned(pausing):
    vacate(pausing)
    digests = {name: hashlib.sha256(name).hexdigest() for name in (b"old", b"new")}
    for name, digest in digests.items():
        blobs.store(digest, SimpleUploadedFile("blob", name))
    Blob.objects.exclude(pk=digests[b"new"]).update(used_at=timezone.now() - 2 * blobs.UNUSED_FOR)
    old = storages["states"].path(Blob.objects.get(pk=digests[b"old"]).path)
    blobs.prune_blobs()
    assert set(Blob.objects.all()) == {*pausing.blobs.all(), Blob(pk=digests[b"new"])}
    assert (pausing.blobs.count(), os.path.exists(old)) == (7, False)


def test_a_node_fetches_only_the_state_of_what_it_is_starting(node, pausing, schedule):
    own, foreign = vacate(pausing).saved_state["state"]["memory"], hashlib.sha256(b"x").hexdigest()
    for digest in (own, foreign):
        blobs.store(digest, SimpleUploadedFile("blob", b"x"))
    other = fake_node("n2")

    def status(asker, digest):
        return as_node(asker).get(f"/node/v1/sandboxes/{pausing.pk}/blobs/{digest}/").status_code

    assert status(node, own) == 409
    change_node(node, cordoned=True)
    resume_sandbox(CLUSTER, pausing)
    schedule()
    assert [status(node, own), status(other, foreign), status(other, own)] == [409, 404, 200]


def test_a_resume_that_was_lost_before_it_was_acknowledged_keeps_the_state(pausing, schedule):
    state = vacate(pausing).saved_state
    resume_sandbox(CLUSTER, pausing)
    schedule()
    again = report(pausing, "lost")
    assert (again.state, again.saved_state, again.blobs.count()) == ("Pending", state, 7)


def test_a_failed_resume_does_not_spoil_a_pause_that_shares_its_files(pausing, schedule):
    vacate(pausing)
    resume_sandbox(CLUSTER, pausing)
    schedule()
    report(pausing, "start-failed")
    times = [it.verified_at for it in pausing.blobs.all()]
    assert len(times) == 7
    assert all(it and timezone.now() - it >= blobs.TRUSTED_FOR for it in times)


def test_a_file_that_has_gone_bad_is_not_relied_on():
    digest = hashlib.sha256(b"sound").hexdigest()
    blobs.store(digest, SimpleUploadedFile("blob", b"sound"))
    for content, whole in ((b"sound", True), (b"sOund", False)):
        Path(storages["states"].path(Blob.objects.get().path)).write_bytes(content)
        Blob.objects.update(verified_at=timezone.now() - blobs.TRUSTED_FOR)
        assert blobs.keep_if_stored(digest) is whole


def test_the_respite_grows_while_pauses_keep_failing(pausing):
    minutes = []
    for number in range(1, 10):
        deadline = report(pause_sandbox(CLUSTER, pausing), "pause-failed", pause=number).deadline
        minutes.append(round((deadline - timezone.now()).total_seconds() / 60))
    assert minutes == [1, 2, 4, 8, 16, 32, 64, 64, 64]


def test_a_resume_during_a_pause_says_so_and_the_events_stay_bounded(api, running):
    fake_node("n1")
    url = f"/api/v1/sandboxes/{(sandbox := running()).pk}"
    api.post(f"{url}/pause/")
    assert api.post(f"{url}/resume/").json()["reason"] == "Resuming"
    assert (vacate(sandbox).state, fresh(sandbox).reason) == ("Pending", "Resuming")
    for _ in range(changes.KEPT_EVENTS):
        api.post(f"{url}/pause/")
        api.post(f"{url}/resume/")
    assert sandbox.events.count() == changes.KEPT_EVENTS
