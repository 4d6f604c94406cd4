"""One project's waits and sockets hold no thread, make no query, and are bounded."""

import contextlib
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from django.db import transaction
from django.db.backends.utils import CursorWrapper
from django.utils import timezone
from websockets.exceptions import InvalidStatus

from apps.accounts import actions, revocation, sockets, watching
from apps.accounts.actors import CLUSTER
from apps.common import bodies, callers, live, subscriptions
from apps.common.threads import FairPool
from apps.sandboxes.actions import templates
from apps.sandboxes.actions.requests import label_sandbox
from apps.sandboxes.models import Sandbox, TemplateVersion
from apps.sandboxes.status import statuses
from cubespec.requests import LabelChange
from tests.control.conftest import browser_of, caller
from tests.control.test_nodes import as_node
from tests.control.test_sockets import SOCKETS, close_code, credentials, opened
from tests.support.fakes import fake_node, submit
from tests.support.waiting import until

MANY = 40  # More than there are threads.


@pytest.fixture
def dev(server):
    return caller("dev", role="member")


@pytest.fixture
def hold(server):
    """Sends a request, and returns the file from which its answer can be read."""
    with contextlib.ExitStack() as held:

        def send(client, path, method="GET", body=""):
            connection = held.enter_context(socket.create_connection(server.split(":"), 60))
            fields = {"Host": "localhost", "Connection": "close", "Content-Length": len(body)}
            head = "".join(f"{name}: {value}\r\n" for name, value in (fields | credentials(client)).items())
            connection.sendall(f"{method} /api/v1/{path} HTTP/1.1\r\n{head}\r\n{body}".encode())
            return held.enter_context(connection.makefile("rb"))

        send.close_all = held.close
        yield send


def get(server, client, path="/api/v1/whoami/"):
    return httpx.get(f"http://{server}{path}", headers=credentials(client), trust_env=False, timeout=60)


def waiters():
    return sum(len(it) for listener in statuses._listeners.values() for it in list(listener.takers.values()))


def long_poll(sandbox):
    return f"sandboxes/{sandbox.pk}/?after_version={sandbox.version}&timeout=600"


@pytest.mark.parametrize("way", ["poll", "create", "delete", "snapshot", "fork"])
def test_waits_leave_the_threads_to_their_own_project_too(server, dev, hold, running, way):
    fake_node("n1")
    for sandbox in [running() for _ in range(MANY // 8)]:
        hold(
            dev,
            *{
                "poll": [long_poll(Sandbox.objects.get(pk=sandbox.pk))],
                "create": ["sandboxes/?wait=true&timeout=600", "POST", "{}"],
                "delete": [f"sandboxes/{sandbox.pk}/?wait=true&timeout=600", "DELETE"],
                "snapshot": [f"sandboxes/{sandbox.pk}/snapshots/", "POST", "{}"],
                "fork": [f"sandboxes/{sandbox.pk}/fork/", "POST", "{}"],
            }[way],
        )
    until(lambda: waiters() == MANY // 8 > callers.TENANTS._each)
    assert get(server, dev).status_code == 200
    hold.close_all()
    until(lambda: waiters() == callers.open_now() == 0)


def test_many_waits_cost_one_query_and_outlast_a_lost_message(dev, hold, monkeypatch):
    monkeypatch.setattr(subscriptions, "REREAD_SECONDS", 0.05)
    sandboxes = [submit() for _ in range(MANY)]
    answers = [hold(dev, long_poll(it)) for it in sandboxes]
    until(lambda: waiters() == MANY)
    queries, execute = [], CursorWrapper._execute
    monkeypatch.setattr(CursorWrapper, "_execute", lambda *it: queries.append(it[1]) or execute(*it))
    until(lambda: sum("json_each" in it or "ANY" in it for it in queries) > 20)
    assert len([it for it in queries[-10:] if "sandboxes_sandbox" in it and "saved_state" in it]) == 0

    monkeypatch.setattr(live, "send", lambda *_: None)
    label_sandbox(CLUSTER, sandboxes[3], LabelChange(labels={"a": "b"}))
    head, _, body = answers[3].read().partition(b"\r\n\r\n")
    assert (json.loads(body)["labels"], b'etag: "2"' in head, b"content-security-policy" in head) == (
        {"a": "b"},
        True,
        True,
    )
    assert waiters() == MANY - 1


def test_a_project_has_only_so_many_open(server, dev, hold, settings):
    settings.MOST_OPEN, sandbox = 3, submit()
    colleague, neighbour = caller("colleague", role="member"), caller("other", "other", role="member")
    with opened(server, colleague, SOCKETS[1]):
        for _ in range(2):
            hold(dev, long_poll(sandbox))
        until(lambda: waiters() == 2)
        refused = get(server, dev)
        assert (refused.status_code, refused.json()["code"]) == (429, "too_many_open")
        assert get(server, dev, "/e2b/v2/sandboxes").status_code == 429
        with pytest.raises(InvalidStatus, match="429"), opened(server, dev, SOCKETS[1]):
            pass
        assert [get(server, it).status_code for it in (neighbour, browser_of(dev.user))] == [200, 200]
    until(lambda: get(server, dev).status_code == 200)


def test_nodes_and_health_checks_are_answered_while_tenants_hold_every_thread(server):
    node, ends = as_node(fake_node("n1")), threading.Event()
    for number in range(MANY):
        callers.TENANTS.share_of(number).submit(ends.wait, 60)
    try:
        for path, status in (("/healthz", 200), ("/readyz", 200), ("/node/v1/sandboxes/none/", 204)):
            headers = {"Authorization": node.defaults["HTTP_AUTHORIZATION"]}
            assert httpx.get(f"http://{server}{path}", headers=headers, trust_env=False).status_code == status
    finally:
        ends.set()


def test_one_callers_backlog_is_not_in_anothers_way():
    pool, ends = FairPool("test", 3, each=2), threading.Event()
    backlog = [pool.share_of("greedy").submit(ends.wait, 60) for _ in range(MANY)]
    backlog[-1].cancel()
    assert pool.share_of("modest").submit(lambda: "served").result(60) == "served"
    ends.set()
    assert all(it.result(60) for it in backlog[:-1])


@pytest.mark.parametrize("path", SOCKETS)
def test_a_socket_that_says_nothing_is_closed(server, dev, monkeypatch, path):
    monkeypatch.setattr(sockets, "FIRST_MESSAGE_SECONDS", 0.05)
    with opened(server, dev, path) as silent:
        assert close_code(silent) == sockets.SILENT


def test_a_revocation_wakes_only_those_whom_it_concerns(server, dev, monkeypatch):
    monkeypatch.setattr(watching, "RECHECK_SECONDS", 600)
    checked, may = [], revocation.may
    monkeypatch.setattr(
        revocation, "may", lambda actor, *more: checked.append(actor.user.username) or may(actor, *more)
    )
    other = caller("other", "other", role="member")
    with contextlib.ExitStack() as held:
        *own, others = [held.enter_context(opened(server, it, SOCKETS[1])) for it in (dev, dev, dev, other)]
        until(lambda: set(checked) == {"dev", "other"})
        checked.clear()
        caller("newcomer", "other", role="member")
        actions.revoke_token(CLUSTER, other.token)
        assert (close_code(others), checked) == (sockets.REVOKED, ["other"])
        actions.revoke_token(CLUSTER, dev.token)
        assert ([close_code(it) for it in own], checked) == ([sockets.REVOKED] * 3, ["other", "dev"])


def test_a_socket_ends_when_its_token_expires(server, monkeypatch, settings):
    monkeypatch.setattr(watching, "RECHECK_SECONDS", 600)
    brief = caller("dev", role="member", expires_at=timezone.now() + settings.HEARTBEAT_INTERVAL)
    with opened(server, brief, SOCKETS[1]) as socket:
        assert close_code(socket) == sockets.REVOKED


def test_a_followed_build_log_is_woken_by_the_builds_end(server, dev, monkeypatch):
    monkeypatch.setattr("apps.sandboxes.api.templates.RECHECK_SECONDS", 600)
    dev.post("/api/v1/templates/", {"name": "slow", "commands": ["true"]})
    with ThreadPoolExecutor() as threads:
        followed = threads.submit(get, server, dev, "/api/v1/templates/slow/versions/1/log/?follow=true")
        until(lambda: any(it.takers for it in templates.build_logs._listeners.values()))
        with transaction.atomic():
            templates.fail_version(TemplateVersion.objects.get(template__name="slow"), "BuildFailed", "No.")
        assert followed.result().status_code == 200


def test_a_body_that_never_comes_is_not_waited_for(server, monkeypatch):
    monkeypatch.setattr(bodies, "BODY_SECONDS", 0.05)
    with socket.create_connection(server.split(":"), 60) as connection:
        connection.sendall(
            b"POST /api/v1/sandboxes/ HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{"
        )
        assert b" 408 " in connection.recv(100)
