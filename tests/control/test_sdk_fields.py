"""What the SDK asks for is honoured, or refused by its name."""

import httpx
import pytest

from apps.sandboxes.models import Sandbox
from tests.support.fakes import fake_node, fresh


@pytest.fixture
def sdk_api(server, api):
    headers = {"Authorization": api.defaults["HTTP_AUTHORIZATION"]}
    with httpx.Client(base_url=f"http://{server}/e2b", headers=headers, trust_env=False) as client:
        yield client


def test_a_field_that_is_not_honoured_is_named_and_nothing_is_done(sdk_api, running):
    fake_node("a")
    sandbox, base = running(), {"templateID": "base"}
    one = f"/sandboxes/{sandbox.pk}"
    for route, body, status, name in (
        ("POST /sandboxes", base | {"gpu": 1}, 400, "gpu: unknown field"),
        ("POST /sandboxes", base | {"network": {"allowIn": []}}, 400, "network.allowIn: unknown field"),
        ("POST /sandboxes", base | {"mcp": {"search": {}}}, 501, "(mcp)"),
        (f"POST {one}/pause", {"compress": False}, 400, "compress: unknown field"),
        (f"POST {one}/resume", {"autoPause": True}, 501, "autoPause"),
        (f"POST {one}/snapshots", {"requireHealthyGuest": True}, 400, "requireHealthyGuest: unknown"),
        (f"GET {one}/metrics?step=5", None, 400, "step: unknown field"),
        ("GET /v2/sandboxes?owner=me", None, 400, "owner: unknown field"),
        ("GET /v2/sandboxes?state=asleep", None, 400, "state: must be running or paused"),
    ):
        answer = sdk_api.request(*route.split(), json=body)
        assert (answer.status_code, name in answer.json()["message"]) == (status, True), answer.text
    assert (Sandbox.objects.count(), fresh(sandbox).state) == (1, "Running")


def test_an_unknown_field_that_is_null_asks_for_nothing(sdk_api, running):
    fake_node("a")
    route = f"/sandboxes/{(sandbox := running()).pk}/timeout"
    assert sdk_api.post(route, json={"timeout": 60, "newer": None}).status_code == 204
    assert fresh(sandbox).expires_at
    assert sdk_api.post(route, json={"timeout": None}).status_code == 400


@pytest.mark.parametrize(
    ("version", "status"), [("2.0.0", 404), ("2.5.0", 404), ("2.6.0", 204), ("2.51.0", 204)]
)
def test_only_old_sdks_are_refused_a_timeout_for_a_paused_sandbox(sdk_api, running, version, status):
    fake_node("a")
    route, headers = f"/sandboxes/{(sandbox := running()).pk}", {"package_version": version}
    assert sdk_api.post(f"{route}/timeout", json={"timeout": 60}, headers=headers).status_code == 204
    Sandbox.objects.filter(pk=sandbox.pk).update(state="Pausing")
    assert sdk_api.post(f"{route}/timeout", json={"timeout": 60}, headers=headers).status_code == status
