"""Who may reach a volume's files, and the sandbox through which they do."""

from datetime import timedelta

import httpx
import pytest
from django.utils import timezone

from apps.accounts.actors import CLUSTER
from apps.common.errors import Conflict, Forbidden
from apps.sandboxes.actions import volume_access, volumes
from apps.sandboxes.models import Sandbox
from tests.control.conftest import caller
from tests.support.fakes import fake_node, fresh, let_pass, set_quota, start_all, submit, volume


def test_a_volumes_token_opens_no_more_than_its_key_and_ends_with_it(server, settings):
    def get(path, authorization):
        return httpx.get(
            f"http://{server}/e2b{path}", headers={"Authorization": authorization}, trust_env=False
        )

    def files(row, token):
        return get(f"/volume/volumecontent/{row.pk}/dir?path=/", f"Bearer {token}")

    settings.CALL_PATIENCE = timedelta(seconds=0.1)
    own, other = volume("own"), volume("other")
    member, viewer = caller("dev", role="member"), caller("guest", role="viewer")
    token, viewers = (
        get(f"/volumes/{own.pk}", it.defaults["HTTP_AUTHORIZATION"]).json()["token"]
        for it in (member, viewer)
    )
    refused = [files(own, viewers), files(other, token), files(own, token + "0"), files(own, "none")]
    assert ([it.status_code for it in refused], Sandbox.objects.count()) == ([403, 401, 401, 401], 0)
    assert get("/sandboxes", f"Bearer {token}").status_code == 401

    unplaced = files(own, token)
    assert (unplaced.status_code, "need a small sandbox" in unplaced.text) == (503, True)
    member.token.delete()
    assert files(own, token).status_code == 401


def test_calls_share_a_sandbox_and_keep_it_until_it_has_expired(schedule):
    fake_node("a")
    first = volume_access.sandbox_for(CLUSTER, data := volume("data"))
    assert volume_access.sandbox_for(CLUSTER, data) == first
    schedule()
    start_all()
    Sandbox.objects.update(expires_at=(soon := timezone.now() + timedelta(seconds=30)))
    assert (volume_access.sandbox_for(CLUSTER, data), fresh(first).expires_at > soon) == (first, True)

    Sandbox.objects.update(expires_at=timezone.now())  # The sweep has yet to see that.
    second = volume_access.sandbox_for(CLUSTER, data)
    assert (second != first, volume_access.sandbox_for(CLUSTER, data)) == (True, second)
    let_pass(first, "expires_at")
    assert fresh(first).state == "Terminating"


def test_that_sandbox_is_charged_and_does_not_hold_up_a_delete(schedule):
    fake_node("a")
    data, shared = volume("data"), volume("shared")
    for_data, for_shared = (volume_access.sandbox_for(CLUSTER, it) for it in (data, shared))
    submit("user", mounts=[{"volume": "shared", "path": "/shared"}])
    schedule()
    start_all()
    set_quota(sandboxes=3)
    with pytest.raises(Forbidden, match="quota"):
        volume_access.sandbox_for(CLUSTER, volume("third"))
    volumes.delete_volume(CLUSTER, data)
    with pytest.raises(Conflict, match=r"in use by user\.$"):
        volumes.delete_volume(CLUSTER, shared)
    assert (fresh(for_data).state, fresh(for_shared).state) == ("Terminating", "Running")
