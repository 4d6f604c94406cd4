import re
from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.test import Client
from django.utils import timezone

from apps.accounts.models import AuditEntry, Membership, Token
from cubespec.environment import client_variables
from tests.control.conftest import caller
from tests.support.fakes import fake_node, fresh, start_all, submit
from tests.support.routes import every_route

OPEN = {"/login/", "/logout/", "/language/", "/admin/login/", "/healthz", "/readyz"}
OPEN |= {"/login/sso/", "/login/sso/callback/", "/login/link/"}


def test_only_login_and_health_answer_without_credentials(client):
    paths = {route.filled(lambda name: "0" * 64 if name == "digest" else "1") for route in every_route()}
    assert {"/api/v1/sandboxes/1/files/", "/node/v1/heartbeat/", "/api/schema/", *OPEN} <= paths
    for path in paths - OPEN:
        for method in ("get", "post", "put", "patch", "delete"):
            response = getattr(client, method)(path)
            sent_to_login = response.status_code == 302 and re.match("/login/|/admin/", response["Location"])
            assert response.status_code == 401 or sent_to_login, (method, path, response.status_code)


def test_there_is_no_default_user():
    assert not User.objects.exists()


def test_a_token_is_shown_once_and_stored_hashed(api):
    secret = api.post("/api/v1/tokens/", {"name": "ci"}).json()["token"]
    assert Client(headers={"Authorization": f"Bearer {secret}"}).get("/api/v1/sandboxes/").status_code == 200
    assert secret not in api.get("/api/v1/tokens/").text
    assert secret not in str([*Token.objects.values(), *AuditEntry.objects.values()])


def test_the_sdks_variables_spell_a_token_as_older_sdks_need_it(api):
    secret = api.post("/api/v1/tokens/", {"name": "ci"}).json()["token"]
    variables = client_variables("http://127.0.0.1:9", secret)
    assert variables["CUBEWEB_TOKEN"] == secret
    key = variables["E2B_API_KEY"]
    assert re.fullmatch("e2b_[0-9a-f]+", key)
    assert variables["E2B_ACCESS_TOKEN"] == key
    for given, status in ((key, 200), (key + "0", 401), (key.removeprefix("e2b_"), 401)):
        answer = Client(headers={"Authorization": f"Bearer {given}"}).get("/api/v1/sandboxes/")
        assert answer.status_code == status


@pytest.mark.parametrize("how", ["expired", "revoked", "user is inactive"])
def test_a_token_stops_working(how):
    client = caller("dev", role="member")
    assert client.get("/api/v1/sandboxes/").status_code == 200
    if how == "expired":
        Token.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    elif how == "revoked":
        assert client.delete(f"/api/v1/tokens/{client.token.pk}/").status_code == 204
    else:
        User.objects.update(is_active=False)
    response = client.get("/api/v1/sandboxes/")
    assert (response.status_code, response["WWW-Authenticate"]) == (401, "Bearer")


def test_another_projects_sandbox_is_invisible():
    outsider, sandbox = caller("dev", "red", role="admin"), submit("secret")
    for listing in ("sandboxes/", "sandboxes/?project=default", "events/", f"events/?sandbox={sandbox.pk}"):
        assert outsider.get(f"/api/v1/{listing}").json()["results"] == []
    for route in ("", "events/", "decisions/", "logs/", "processes/", "files/?path=x"):
        assert outsider.get(f"/api/v1/sandboxes/{sandbox.pk}/{route}").status_code == 404
    assert outsider.delete(f"/api/v1/sandboxes/{sandbox.pk}/").status_code == 404
    assert outsider.post("/api/v1/sandboxes/", {"project": "default"}).status_code == 400
    assert [it["name"] for it in outsider.get("/api/v1/projects/").json()["results"]] == ["red"]


def test_an_operators_ordinary_token_stays_in_its_project():
    client, sandbox = caller("root", "red"), submit()
    assert client.get(f"/api/v1/sandboxes/{sandbox.pk}/").status_code == 404
    assert client.post("/api/v1/tokens/", {"name": "more", "scope": "operator"}).status_code == 403
    assert client.post("/api/v1/tokens/", {"name": "everlasting"}).status_code == 403


def test_leaving_a_project_ends_a_tokens_use():
    client, sandbox = caller("dev", role="member"), submit()
    Membership.objects.all().delete()
    assert client.get(f"/api/v1/sandboxes/{sandbox.pk}/").status_code != 200
    assert client.get("/api/v1/sandboxes/").json()["results"] == []


@pytest.mark.parametrize(("role", "scope"), [("viewer", "write"), ("admin", "read")])
def test_a_reader_can_look_but_not_touch(role, scope, schedule):
    fake_node("n1")
    sandbox, reader = submit(), caller("dev", role=role, scope=scope)
    schedule()
    start_all()
    url = f"/api/v1/sandboxes/{sandbox.pk}/"
    assert reader.get(url).status_code == 200
    refused = [
        reader.post("/api/v1/sandboxes/", {}),
        reader.post(f"{url}extend/", {"lifetime": 1}),
        reader.post(f"{url}exec/", {"command": ["id"]}),
        reader.get(f"{url}files/?path=x"),
        reader.post(f"{url}pause/"),
        reader.post(f"{url}resume/"),
        reader.patch(url, {"labels": {"a": "b"}}),
        reader.delete(url),
    ]
    assert [response.status_code for response in refused] == [403] * 8
    assert fresh(sandbox).state == "Running"


def test_the_cluster_is_for_operators_to_change():
    fake_node("n1")
    admin = caller("dev", role="admin")
    refused = [
        admin.patch("/api/v1/nodes/n1/", {"cordoned": True}),
        admin.delete("/api/v1/nodes/n1/"),
        admin.post("/api/v1/nodes/n1/drain/"),
        admin.post("/api/v1/projects/", {"name": "mine"}),
        admin.post("/api/v1/priority-classes/", {"name": "mine", "value": 1}),
        admin.put("/api/v1/profiles/binpack/", {"spec": {}}),
        admin.post("/api/v1/what-if/drain/", {"node": "n1"}),
    ]
    assert [response.status_code for response in refused] == [403] * 7


def test_a_session_needs_its_csrf_token(api):
    browser = Client(enforce_csrf_checks=True)
    browser.force_login(api.user)
    assert browser.get("/api/v1/sandboxes/").status_code == 200
    assert browser.post("/api/v1/sandboxes/", "{}", content_type="text/plain").status_code == 403


def test_changes_are_audited_without_their_secrets(api):
    api.post("/api/v1/sandboxes/", {"name": "job", "env": {"KEY": "hunter2"}})
    api.delete("/api/v1/sandboxes/job/")
    entries = AuditEntry.objects.filter(action__startswith="sandbox.").order_by("id")
    actor = f"operator (token {api.token.prefix})"
    assert [(it.actor, it.action) for it in entries] == [(actor, "sandbox.create"), (actor, "sandbox.delete")]
    assert "hunter2" not in str(list(entries.values()))


@pytest.mark.parametrize(
    "when", ["9999-12-31T23:59:59-23:00", "0001-01-01T00:00:00+23:00", "2030-01-01T00:00"]
)
def test_a_tokens_expiry_must_be_a_real_moment(api, when):
    assert api.post("/api/v1/tokens/", {"name": "x", "expires_at": when}).json()["fields"].keys() == {
        "expires_at"
    }
