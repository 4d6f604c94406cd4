"""The store of saved states, and what is on its way there."""

import hashlib
from datetime import timedelta

import pytest
from django.core.files.base import ContentFile
from django.core.files.storage import storages
from django.utils import timezone

from apps.accounts.actors import CLUSTER
from apps.common.errors import Missing, Refusal
from apps.sandboxes.actions import blobs, pausing
from apps.sandboxes.for_nodes import partial_uploads
from apps.sandboxes.models import Blob
from cubeweb import state_store
from tests.support.fakes import fake_node, fresh, vacate
from tests.support.s3 import Moto
from tests.support.seaweed import Seaweed


def stored(content):
    blobs.store(digest := hashlib.sha256(content).hexdigest(), ContentFile(content))
    return digest


@pytest.fixture(params=["moto", pytest.param("seaweed", marks=pytest.mark.long)])
def s3(request, settings, monkeypatch, tmp_path):
    with Moto() if request.param == "moto" else Seaweed(tmp_path / "weed") as store:
        for name, value in store.settings.items():
            monkeypatch.setenv(name, value)
        settings.STORAGES = settings.STORAGES | {"states": state_store.configure(tmp_path)}
        yield store


def test_a_key_that_may_not_list_the_bucket_gets_over_a_failed_upload(s3):
    digest = hashlib.sha256(b"state").hexdigest()
    failed, other = (Blob.objects.create(pk=it, size=5) for it in (digest, "0" * 64))
    assert blobs.missing_among([digest], []) == [digest]
    with pytest.raises(Missing):
        blobs.open_stored(failed)
    assert blobs.missing_among([stored(b"state")], []) == []
    Blob.objects.update(used_at=timezone.now() - timedelta(days=1))
    blobs.prune_blobs()
    assert (Blob.objects.count(), s3.keys(), storages["states"].exists(other.path)) == (0, [], False)


@pytest.mark.parametrize("s3", ["moto"], indirect=True)
def test_a_key_that_may_not_read_is_not_taken_for_a_lost_file(s3):
    blob, s3.refuses_all = Blob(pk=stored(b"state")), True
    with pytest.raises(Refusal, match="The store cannot"), blobs.failures_explained("give it back"):
        blobs.open_stored(blob)


def test_files_that_a_pause_will_share_are_checked_before_it(running, monkeypatch):
    fake_node("n1")
    whole, damaged, unused = (stored(it) for it in (b"whole", b"damaged", b"unused"))
    running().blobs.add(whole, damaged)
    storages["states"].save(Blob(pk=damaged).path, ContentFile(b"other"))
    Blob.objects.update(verified_at=(long_ago := timezone.now() - timedelta(days=2)))
    blobs.check_ahead()
    checked = dict(Blob.objects.values_list("pk", "verified_at"))
    assert (checked[damaged], checked[unused]) == (None, long_ago)
    monkeypatch.delattr(blobs, "open_stored")
    assert blobs.missing_among([whole], [whole]) == []


def test_a_broken_upload_is_kept_only_while_its_node_may_carry_on(running):
    fake_node("n1")
    sandbox = pausing.pause_sandbox(CLUSTER, fresh(running()))
    with partial_uploads.continued(sandbox.pk, "0" * 64, 0) as file:
        file.write(b"half")
    partial_uploads.prune_unwanted()
    assert partial_uploads.arrived(sandbox.pk, "0" * 64) == 4
    vacate(sandbox)
    partial_uploads.prune_unwanted()
    assert partial_uploads.arrived(sandbox.pk, "0" * 64) == 0
