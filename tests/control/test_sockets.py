"""The websockets and the E2B routes, through the real ASGI application."""

import json
from uuid import uuid4

import httpx
import pytest
from django.conf import settings
from django.utils import timezone
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from apps.accounts import actions
from apps.accounts.actors import CLUSTER
from apps.accounts.models import AuditEntry, Membership
from apps.e2b.control import ROUTES
from cubeweb.asgi import websocket_routes
from tests.control.conftest import browser_of, caller
from tests.support.fakes import delete, submit
from tests.support.html import parsed
from tests.support.tenants import Tenant, furnish_cluster, pages

PATIENCE = 60
SOCKETS = ["/ws/live/", "/api/v1/sandboxes/any/exec/", "/ws/shell/any/", "/api/v1/sandboxes/any/ssh/"]
SOCKETS += ["/api/v1/sandboxes/any/tunnel/"]
ABOUT_THE_CALLERS_OWN_FILES = "GET /templates/{name}/files/{hash}"
REQUIRED_FIELDS = {
    "timeout": {"timeout": 60},
    "paused-retention": {"pausedRetentionSeconds": 60},
    "{secret}": {"value": "new"},
}


def credentials(client):
    if hasattr(client, "token"):
        return {"Authorization": client.defaults["HTTP_AUTHORIZATION"]}
    return {"Cookie": f"{settings.SESSION_COOKIE_NAME}={client.session.session_key}"}


def opened(server, client, path="/ws/live/", **options):
    options = {"origin": f"http://{server}", "additional_headers": credentials(client)} | options
    return connect(f"ws://{server}{path}", proxy=None, **options)


def watch(socket, url, language="en"):
    socket.send(json.dumps({"url": url, "language": language}))
    while (message := json.loads(socket.recv(PATIENCE)))["url"] != url:
        pass
    return message


def close_code(socket):
    with pytest.raises(ConnectionClosed) as closed:
        any(socket.recv(PATIENCE) is None for _ in range(20))
    return closed.value.rcvd.code


@pytest.fixture
def tenants(server, schedule):
    furnish_cluster()
    return Tenant("red", schedule), Tenant("zebra", schedule)


def test_no_socket_opens_for_a_stranger_or_a_foreign_origin(server, browser):
    assert len(websocket_routes) == len(SOCKETS) + 1
    for path in SOCKETS:
        with opened(server, browser, path):
            pass
        wrong = [{"origin": it} for it in ("http://127.0.0.1:1", "http://elsewhere.invalid", None)]
        wrong += [{"additional_headers": it} for it in ({}, {"Authorization": "Bearer no"})]
        for options in wrong:
            with pytest.raises(InvalidStatus), opened(server, browser, path, **options):
                pass


@pytest.mark.parametrize(
    "role",
    [
        "viewer",
        "operator's ordinary token",
        *(pytest.param(it, marks=pytest.mark.long) for it in ("member", "admin", "operator")),
    ],
)
def test_a_socket_shows_what_the_page_shows_and_nothing_of_another_project(
    server, tenants, role, monkeypatch
):
    moment = timezone.now()
    monkeypatch.setattr(timezone, "now", lambda: moment)  # Pages tell how long things have run.
    token = caller("dev", "red", role=None if role.startswith("operator") else role)
    client = token if "token" in role else browser_of(token.user)
    with opened(server, client) as socket:
        for url in sorted({tenant.path(route) for route in pages() for tenant in tenants}):
            message = watch(socket, url)
            assert role == "operator" or "zebra" not in str(message.get("regions") or message["refused"]), url
            if client is not token:
                page = client.get(url)
                assert ("regions" in message) == (page.status_code == 200), url
                for name, html in message.get("regions", {}).items():
                    assert parsed(html).text.split() == parsed(page.text).find(id=name).text.split(), url


@pytest.mark.parametrize(
    ("role", "codes"), [("viewer", ["forbidden", "not_found"]), ("member", ["unavailable", "not_found"])]
)
def test_only_members_get_a_terminal(server, tenants, role, codes):
    client = browser_of(caller("dev", "red", role=role).user)
    for tenant, code in zip(tenants, codes, strict=True):
        with opened(server, client, f"/api/v1/sandboxes/{tenant.running.pk}/exec/") as socket:
            socket.send('{"command": ["sh"]}')
            assert json.loads(socket.recv(PATIENCE))["code"] == code


@pytest.mark.parametrize("role", ["viewer", "admin"])
def test_the_sdks_routes_keep_to_the_project_and_the_role(server, tenants, role):
    (own, other), client = tenants, caller("dev", "red", role=role)
    audited = AuditEntry.objects.count()
    for route in ROUTES.keys() - {ABOUT_THE_CALLERS_OWN_FILES}:
        method, shape = route.split()
        is_about_one = "{" in shape
        targets = (
            [other, *([own] if role == "viewer" and method != "GET" else [])]
            if is_about_one or method == "GET"
            else []
        )
        for tenant in targets:
            path = shape.replace("{id}", tenant.running.pk).replace("{name:path}", tenant.snapshot.name)
            path = path.replace("{volume}", tenant.volume.pk)
            path = path.replace("{secret}", f"sec_{tenant.declared['secrets'].pk}")
            path = path.replace("{name}", tenant.snapshot.name).replace("{build}", str(uuid4()))
            body = REQUIRED_FIELDS.get(shape.rpartition("/")[2], {})
            answer = httpx.request(
                method, f"http://{server}/e2b{path}", json=body, headers=credentials(client), trust_env=False
            )
            assert answer.status_code in ((403, 404) if is_about_one else (200,)), (route, answer.text)
            assert "zebra" not in answer.text.replace(other.snapshot.name if "{name" in shape else "\0", "")
    assert AuditEntry.objects.count() == audited


def test_changes_reach_the_page_and_what_is_unchanged_is_not_sent_again(server, browser):
    with opened(server, browser) as socket:
        assert "There are no sandboxes" in watch(socket, "/sandboxes/")["regions"]["results"]
        sandbox = submit("newcomer")
        while not (regions := json.loads(socket.recv(PATIENCE))["regions"]):
            pass
        assert "newcomer" in regions["results"]
        assert "卷" in watch(socket, "/volumes/", "zh-hans")["regions"]["results"]
        delete(sandbox)
        assert json.loads(socket.recv(PATIENCE))["regions"] == {}


def test_a_socket_that_names_no_language_gets_english(server, browser, schedule):
    submit()
    schedule()
    with opened(server, browser) as socket:
        assert "nodes" in watch(socket, "/queue/", None)["regions"]["results"]


@pytest.mark.parametrize(
    "said",
    [
        "",
        "[]",
        '{"url": 1}',
        '{"url": "/nowhere/"}',
        '{"url": "/api/v1/nodes/"}',
        '{"url": "/tokens/new/"}',
        '{"url": "//["}',
    ],
)
def test_only_pages_can_be_watched(server, browser, said):
    with opened(server, browser) as socket:
        socket.send(said)
        assert close_code(socket) == 4404


@pytest.mark.parametrize("path", SOCKETS)
@pytest.mark.parametrize("how", ["logout", "revoked", "locked"])
def test_a_socket_closes_with_its_credentials(server, path, how):
    token = caller("dev", role="member")
    client = token if how == "revoked" else browser_of(token.user)
    with opened(server, client, path) as socket:
        if path == "/ws/live/":
            watch(socket, "/")
        if how == "logout":
            client.post("/logout/")
        elif how == "revoked":
            actions.revoke_token(CLUSTER, token.token)
        else:
            token.user.is_active = False
            actions.save_user(CLUSTER, token.user)
        assert close_code(socket) == 4401


def test_a_page_goes_when_its_project_is_left(server, tenants):
    client = browser_of(caller("dev", "red", role="viewer").user)
    with opened(server, client) as socket:
        assert "regions" in watch(socket, f"/sandboxes/{tenants[0].running.pk}/")
        actions.delete_membership(CLUSTER, Membership.objects.get(user__username="dev"))
        while "refused" not in (message := json.loads(socket.recv(PATIENCE))):
            pass
        assert "a project that you are not in" in message["refused"]


def test_a_followed_log_is_cut_when_its_token_is_revoked(server):
    client = caller("dev", role="member")
    client.post("/api/v1/templates/", {"name": "slow", "commands": ["true"]})
    url = f"http://{server}/api/v1/templates/slow/versions/1/log/?follow=true"
    with httpx.stream("GET", url, headers=credentials(client), timeout=PATIENCE, trust_env=False) as answer:
        assert answer.status_code == 200
        actions.revoke_token(CLUSTER, client.token)
        with pytest.raises(httpx.RemoteProtocolError):
            answer.read()
