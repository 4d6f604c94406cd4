"""Somebody who leaves is out, and the audit log says what happened."""

import base64
import hashlib
import importlib
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from django.apps import apps
from django.contrib.auth.models import User
from django.test import Client

from apps.accounts import actions
from apps.accounts.actors import CLUSTER
from apps.accounts.models import AuditEntry, Membership, Project, Token
from apps.kinds import writing
from apps.ports import access, grants
from apps.ports.models import Grant
from apps.sandboxes.models import Sandbox
from tests.control.conftest import browser_of, caller
from tests.support.fakes import fake_node, submit
from tests.support.waiting import until

ADMITTED = 503  # A fake node has no guest to answer.
WAYS_OUT = {
    "removed": lambda dev: actions.delete_membership(CLUSTER, dev.user.memberships.get()),
    "made a viewer": lambda dev: writing.update(
        CLUSTER, Membership, dev.user.memberships.get().pk, {"role": "viewer"}
    ),
    "disabled": lambda dev: writing.update(CLUSTER, User, dev.user.pk, {"is_active": False}),
    "deleted": lambda dev: actions.delete_user(CLUSTER, dev.user),
}


class Doors:
    """All that can be opened with what is handed out for one sandbox."""

    def __init__(self, server, sandbox):
        self.http, self.sandbox = (
            httpx.Client(base_url=f"http://{server}", trust_env=False, timeout=60),
            sandbox,
        )

    def fetch(self, client):
        headers = {"Authorization": client.defaults["HTTP_AUTHORIZATION"]}
        session = self.http.post(f"/e2b/sandboxes/{self.sandbox.pk}/connect", headers=headers).json()
        return session["envdAccessToken"], self.link(client)

    def link(self, client):
        return client.get(f"/api/v1/sandboxes/{self.sandbox.pk}/ports/80/").json()["token"]

    def visit(self, token):
        headers = {"Host": f"80-{self.sandbox.pk}.localhost", "CubeWeb-Token": token}
        return self.http.get("/", headers=headers).status_code

    def tried(self, tokens):
        sdk_token, port_token = tokens
        session = {"E2b-Sandbox-Id": self.sandbox.pk, "X-Access-Token": sdk_token}
        digest = hashlib.sha256(f"a:read::{sdk_token}".encode()).digest()
        signed = {"path": "a", "signature": "v1_" + base64.b64encode(digest).decode().rstrip("=")}
        return {
            self.http.get("/e2b/sandbox/files?path=a", headers=session).status_code,
            self.http.get("/files", params=signed).status_code,
            self.visit(port_token),
        }


@pytest.fixture
def doors(server, running, settings):
    settings.CALL_PATIENCE *= 0
    fake_node("n1")
    made = Doors(server, running())
    with made.http:
        yield made


@pytest.fixture
def dev():
    return caller("dev", role="member")


def tokens_of_the_release(sandbox):
    importlib.import_module("apps.ports.migrations.0002_released_links").keep_released_links(apps, None)
    return access.token_for(sandbox.pk, "e2b"), access.token_for(sandbox.pk)


@pytest.mark.parametrize("way", WAYS_OUT)
def test_what_they_fetched_ends_for_good_and_a_colleagues_does_not(doors, dev, way):
    own, others = doors.fetch(dev), doors.fetch(caller("colleague", role="member"))
    released = tokens_of_the_release(doors.sandbox)
    assert [doors.tried(it) for it in (own, others, released)] == [{ADMITTED}] * 3
    WAYS_OUT[way](dev)
    User.objects.update(is_active=True)
    Membership.objects.update(role="member")
    caller("dev", role="member")
    assert [doors.tried(it) for it in (own, others, released)] == [{401}, {ADMITTED}, {401}]


def test_what_a_credential_fetched_ends_with_it_and_is_audited_under_its_user(doors, dev):
    browser = browser_of(dev.user)
    tokens, link = doors.fetch(dev), doors.link(browser)
    assert (doors.fetch(dev), doors.tried(tokens)) == (tokens, {ADMITTED})
    assert {it.actor for it in AuditEntry.objects.filter(action="sandbox.read_file")} == {
        f"dev (token {dev.token.prefix})"
    }
    actions.revoke_token(CLUSTER, dev.token)
    assert (doors.tried(tokens), doors.visit(link)) == ({401}, ADMITTED)
    browser.post("/logout/")
    assert doors.visit(link) == 401


def test_a_token_opens_only_its_own_sandbox_for_its_own_purpose(doors, dev):
    sdk_token, port_token = doors.fetch(dev)
    of_another = dev.get(f"/api/v1/sandboxes/{submit().pk}/ports/80/").json()["token"]
    assert doors.tried((port_token, sdk_token)) | doors.tried((of_another, of_another)) == {401}
    assert doors.tried((access.token_for(doors.sandbox.pk, "e2b"), access.token_for(doors.sandbox.pk))) == {
        401
    }


def test_renewing_ends_every_link(doors, dev):
    own, released = doors.fetch(dev), tokens_of_the_release(doors.sandbox)
    assert dev.post(f"/api/v1/sandboxes/{doors.sandbox.pk}/renew-links/").status_code == 204
    assert [doors.tried(it) for it in (own, released, doors.fetch(dev))] == [{401}, {401}, {ADMITTED}]


def test_a_deployments_links_are_renewed_too(dev):
    dev.post("/api/v1/deployments/", {"name": "web", "sandbox": {}})
    token = dev.get("/api/v1/deployments/web/ports/80/").json()["token"]
    target = Grant.objects.get().target
    assert grants.admit(token, target).user == dev.user
    browser_of(dev.user).post("/deployments/default/web/renew-links/")
    assert grants.admit(token, target) is None


def test_the_links_to_one_target_are_bounded(dev, monkeypatch):
    monkeypatch.setattr(grants, "MOST_FOR_A_TARGET", 1)
    url = f"/api/v1/sandboxes/{submit().pk}/ports/80/"
    assert [it.get(url).status_code for it in (dev, dev, browser_of(dev.user))] == [200, 200, 409]


def test_calls_that_wait_for_a_sandbox_are_cut(doors, dev, settings):
    sdk_token, port_token = doors.fetch(dev)
    settings.CALL_PATIENCE += settings.RETENTION
    Sandbox.objects.update(state="Pending", node=None)
    session = {"E2b-Sandbox-Id": doors.sandbox.pk, "X-Access-Token": sdk_token}
    credentials = {"Authorization": dev.defaults["HTTP_AUTHORIZATION"]}
    poll = f"/api/v1/sandboxes/{doors.sandbox.pk}/?after_version=999&timeout=600"
    watched, cut_unless = [], grants.cut_unless
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor() as threads:
        for module in ("apps.ports.grants", "apps.accounts.revocation"):
            patch.setattr(f"{module}.cut_unless", lambda it: (cut_unless(it), watched.append(it)))
        calls = [
            threads.submit(lambda: doors.http.get("/e2b/sandbox/files?path=a", headers=session).status_code),
            threads.submit(lambda: doors.http.get(poll, headers=credentials).status_code),
            threads.submit(doors.visit, port_token),
        ]
        until(lambda: len(watched) == len(calls))
        WAYS_OUT["removed"](dev)
        assert [it.result() for it in calls] == [401] * 3


def test_tokens_and_sessions_do_not_come_back_with_their_user(dev):
    browser, elsewhere = browser_of(dev.user), caller("dev", "other", role="member")
    actions.delete_membership(CLUSTER, dev.user.memberships.get(project__name="default"))
    caller("dev", role="member")
    assert [it.get("/api/v1/whoami/").status_code for it in (dev, elsewhere, browser)] == [401, 200, 200]
    for is_active in (False, True):
        writing.update(CLUSTER, User, dev.user.pk, {"is_active": is_active})
    assert browser.get("/api/v1/whoami/").status_code == 401


def test_a_former_operator_keeps_only_the_tokens_of_their_own_projects(api):
    user = caller("second", "other").user
    Membership.objects.create(user=caller("second").user, project=CLUSTER.project())
    writing.update(CLUSTER, User, user.pk, {"is_superuser": False})
    assert [it.project.name for it in Token.objects.filter(user=user)] == ["default"]


def entries(**conditions):
    return list(AuditEntry.objects.filter(**conditions).reverse().values_list("action", "target"))


def test_asking_again_for_a_delete_is_no_second_entry(api, running):
    fake_node("n1")
    sandbox = running()
    for query in ("", "", "?force=true"):
        assert api.delete(f"/api/v1/sandboxes/{sandbox.pk}/{query}").status_code == 202
    assert len(entries(action="sandbox.delete")) == 1


def test_only_a_login_is_audited_as_one():
    User.objects.create_user("dev", password="a long phrase")
    (browser := Client()).post("/login/", {"username": "dev", "password": "a long phrase"})
    for again in ("differs", "another long phrase"):
        browser.post(
            "/password/", {"present": "a long phrase", "password": "another long phrase", "again": again}
        )
    assert entries() == [("user.login", "dev"), ("user.change_password", "dev")]


def test_a_deleted_user_leaves_in_each_projects_log(dev):
    caller("dev", "other", role="viewer")
    actions.delete_user(CLUSTER, dev.user)
    for name in ("default", "other"):
        assert entries(project__name=name, action="membership.delete") == [
            ("membership.delete", f"dev in {name}")
        ]


def test_old_names_stay_after_a_rename_and_a_projects_deletion(api):
    dev = caller("dev", "gone", role="member")
    dev.post("/api/v1/disruption-budgets/", {"name": "b", "selector": {}, "min_available": 1})
    writing.update(CLUSTER, User, dev.user.pk, {"username": "renamed"})
    actions.delete_project(CLUSTER, Project.objects.get(name="gone"))
    found = api.get("/api/v1/audit/?project=gone").json()["results"]
    assert [(it["action"], it["project"]) for it in found[:2]] == [
        ("project.delete", "gone"),
        ("disruptionbudget.create", "gone"),
    ]
    assert found[1]["actor"].startswith("dev ")
    assert AuditEntry.objects.get(action="user.change").details["previous_name"] == "dev"
    assert (
        caller("newcomer", "gone", role="admin").get("/api/v1/audit/?action=project.delete").json()["results"]
        == []
    )
