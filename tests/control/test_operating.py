"""Metrics, retention and limits."""

from datetime import timedelta

import httpx
import pytest
from django.db import OperationalError
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from apps.accounts.models import AuditEntry
from apps.common import rates
from apps.kinds import rows
from apps.nodes.models import UsageSample
from apps.sandboxes.actions import deadlines, requests
from apps.sandboxes.models import Event, Sandbox
from apps.scheduling.models import Decision
from apps.scheduling.tasks import prune
from tests.control.conftest import caller
from tests.support.fakes import change_node, delete, fake_node, priority_class, report, submit
from tests.support.html import fields_of
from tests.support.waiting import until


def measured(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(it.name, *it.labels.values()): it.value for family in families for it in family.samples}


@pytest.mark.django_db(transaction=True)
def test_metrics_count_what_happened(running, schedule):
    reader, counter = caller("prometheus", scope="read"), ("cubeweb_preemptions_total",)
    before = measured(reader)
    node = fake_node("n1", cpu=1)
    priority_class("high", 1)
    running(cpu=1)
    submit(cpu=1, priority_class="high")
    schedule()
    change_node(node, cordoned=True)
    now = until(lambda: (found := measured(reader))[counter] > before[counter] and found)
    assert now["cubeweb_queue_depth",] == now["cubeweb_sandboxes", "default", "Pausing"] == 1
    assert (
        now["cubeweb_node_state", "n1", "cordoned"] == now["cubeweb_node_cpu_cores", "requested", "n1"] == 1
    )
    for name in ("scheduling", "start"):
        assert (
            now[f"cubeweb_{name}_latency_seconds_count",] > before[f"cubeweb_{name}_latency_seconds_count",]
        )
    for refused in (caller("dev", role="admin", scope="read"), caller("prometheus", scope="write")):
        assert refused.get("/metrics").status_code == 403


def test_what_is_old_is_pruned_however_much_there_is(running, monkeypatch):
    monkeypatch.setattr(deadlines, "BATCH", 2)
    fake_node("n1")
    kept, finished = running(), report(running(), "exited", exit_code=0)
    for _ in range(5):
        delete(submit())
    long_ago = timezone.now() - timedelta(days=400)
    for _ in range(2):  # A finished one is first deleted, and forgotten as long again after.
        Sandbox.objects.exclude(ended_at=None).update(ended_at=long_ago)
        for model in (Event, AuditEntry, UsageSample):
            model.objects.update(at=long_ago)
        while deadlines.prune_sandboxes():
            pass
        prune()
    assert list(Sandbox.objects.all()) == [kept] != [finished]
    assert [model.objects.count() for model in (Event, AuditEntry, UsageSample, Decision)] == [0, 0, 0, 1]


def test_counts_are_bounded(api, monkeypatch):
    monkeypatch.setattr(rows, "MOST_OF_A_KIND", 2)
    monkeypatch.setattr(requests, "LONGEST_QUEUE", 2)
    for route, body in (("volumes", {"size": "1Gi"}), ("sandboxes", {})):
        answers = [api.post(f"/api/v1/{route}/", body | {"name": name}) for name in "abc"]
        assert [it.json().get("code") for it in answers] == [None, None, "too_many"]


def test_a_caller_who_asks_too_often_is_refused_and_no_other(server, settings, monkeypatch):
    settings.REQUESTS_A_SECOND = 0.001
    monkeypatch.setattr(rates, "BURST_SECONDS", 2500)

    def ask(token, address, path="/api/v1/nodes/"):
        headers = {"Authorization": f"Bearer {token}", "X-Forwarded-For": address}
        return httpx.get(f"http://{server}{path}", headers=headers, trust_env=False)

    assert [ask("greedy", "192.0.2.1").status_code for _ in range(4)] == [401, 401, 401, 429]
    assert ask("greedy", "192.0.2.1", "/e2b/sandboxes").json()["code"] == 429
    assert ask("other", "192.0.2.1").status_code == 401
    assert [ask(number, "192.0.2.2").status_code for number in range(12)][-1] == 429


def test_a_ports_visitors_are_limited_apart_from_the_api(server, settings, monkeypatch):
    settings.REQUESTS_A_SECOND = 0.001
    monkeypatch.setattr(rates, "BURST_SECONDS", 2500)

    def ask(host):
        headers = {"Host": host, "X-Forwarded-For": "192.0.2.3"}
        return httpx.get(f"http://{server}/api/v1/nodes/", headers=headers, trust_env=False).status_code

    assert [ask(f"80-s{'a' * 19}.localhost") for _ in range(4)] == [401, 401, 401, 429]
    assert ask("localhost") == 401


def test_a_database_that_fails_is_an_answer_and_keeps_the_form(api, browser, monkeypatch):
    def fail(*_):
        raise OperationalError("deadlock detected")

    monkeypatch.setattr(requests, "create_sandbox", fail)
    assert api.post("/api/v1/sandboxes/", {}).json()["code"] == "unavailable"
    page = browser.post("/sandboxes/new/", {"project": "default", "name": "kept"})
    assert (page.status_code, fields_of(page.text)["name"]) == (503, "kept")
