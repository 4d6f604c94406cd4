import csv
import io
from datetime import UTC, datetime, timedelta

import pytest
from django.db.models import F
from django.utils import timezone

from apps.accounts.actors import CLUSTER, Actor
from apps.accounts.models import AuditEntry
from apps.common.errors import parse
from apps.jobs.actions import controller
from apps.nodes.models import Node
from apps.sandboxes.actions import pausing, reports, requests
from apps.sandboxes.models import Event, Sandbox
from apps.sandboxes.signals import runs_ended
from apps.usage import accounting
from apps.usage.models import CountedRun, DailyUsage
from cubespec.requests import NewSandbox
from cubespec.version import VERSION
from tests.control.conftest import caller
from tests.support.fakes import delete, fake_node, fresh, heartbeat, report, save, start_all, submit
from tests.support.html import parsed

SIZE = {"requests": {"cpu": 2, "memory": "512Mi"}, "limits": {"cpu": 2, "memory": "1Gi"}}


@pytest.fixture(autouse=True)
def node():
    return fake_node("n1", cpu=64)


def age(days=3):
    """So that a node may claim to have run them for so long."""
    Sandbox.objects.update(placed_at=F("placed_at") - timedelta(days=days))


def counted(sandbox, seconds, cpu=0, gibibyte_seconds=0):
    return fresh(sandbox).generation, seconds * 1000, cpu * 1000, gibibyte_seconds * 1024


def usage(client, **query):
    accounting.count_ended()
    accounting.count_running()
    answer = client.get("/api/v1/usage/", query)
    assert answer.status_code == 200, answer.text
    return answer.json()


def run_by(client, name, seconds, schedule, **fields):
    sandbox, _ = requests.create_sandbox(
        Actor(client.user, client.token), parse(NewSandbox, {"name": name, **SIZE, **fields})
    )
    schedule()
    start_all()
    age()
    return report(sandbox, "exited", exit_code=0, consumed=counted(sandbox, seconds))


def test_a_sandbox_shows_what_was_counted_while_its_run_was_ending(api, node, running):
    sandbox = running(**SIZE)
    age()

    def count_meanwhile(**_):
        heartbeat(node, consumed={sandbox.pk: counted(sandbox, 101)})
        accounting.count_running()

    runs_ended.connect(count_meanwhile)
    try:
        report(sandbox, "exited", exit_code=0, consumed=counted(sandbox, 100))
    finally:
        runs_ended.disconnect(count_meanwhile)
    assert [usage(api)["total"]["run_seconds"], fresh(sandbox).earlier_run_seconds] == [101, 101]


@pytest.mark.parametrize("has_started", [True, False])
def test_a_run_counts_once_if_its_sandbox_is_deleted_before_it_restarts(api, schedule, has_started):
    sandbox = submit(restart_policy="Always", **SIZE)
    schedule()
    if has_started:
        start_all()
    age()
    ran = counted(sandbox, 36)
    assert report(sandbox, "exited", exit_code=1, consumed=ran).state == "Restarting"
    delete(sandbox)
    assert report(sandbox, "stopped", consumed=ran).state == "Deleted"
    assert [usage(api)["total"]["run_seconds"], fresh(sandbox).earlier_run_seconds] == [36, 36]


def test_each_second_that_it_ran_counts_once_and_outlives_it(api, node, running, schedule):
    sandbox = running(**SIZE)
    first = fresh(sandbox).started_at
    age()
    heartbeat(node, consumed={sandbox.pk: counted(sandbox, 100, 30, 20)})
    assert [usage(api)["total"]["run_seconds"] for _ in range(2)] == [100, 100]
    pausing.pause_sandbox(CLUSTER, fresh(sandbox))
    save(sandbox)
    report(sandbox, "stopped", consumed=counted(sandbox, 150, 40, 30))
    assert usage(api)["total"]["run_seconds"] == 150

    pausing.resume_sandbox(CLUSTER, fresh(sandbox))
    schedule()
    start_all()
    age()
    heartbeat(node, consumed={sandbox.pk: counted(sandbox, 0)})
    report(sandbox, "exited", exit_code=0, consumed=counted(sandbox, 50, 5, 10))
    shown = api.get(f"/api/v1/sandboxes/{sandbox.pk}/").json()
    assert (shown["run_seconds"], datetime.fromisoformat(shown["first_started_at"])) == (200, first)
    assert shown["started_at"] > shown["first_started_at"]
    delete(sandbox)
    Sandbox.objects.all().delete()
    expected = {
        "run_seconds": 200,
        "cpu_requested": 400,
        "cpu_used": 45,
        "memory_requested": 100,
        "memory_used": 40,
    }
    assert usage(api)["results"] == [{"group": {"project": "default"}, **expected}]
    assert not CountedRun.objects.exists()


def test_a_run_is_divided_among_its_days(api, node, running):
    sandbox, midnight = running(**SIZE), timezone.now().replace(hour=0, minute=0, second=0, microsecond=0)
    age(5)
    heartbeat(node, consumed={sandbox.pk: counted(sandbox, 27 * 3600, 2700)})
    Node.objects.update(heartbeat_at=midnight - timedelta(hours=22))
    days = [
        (it["group"]["day"], it["run_seconds"] / 3600, it["cpu_used"])
        for it in usage(api, by="day")["results"]
    ]
    dates = [str((midnight - timedelta(days=it)).date()) for it in (3, 2, 1)]
    assert days == list(zip(dates, (1, 24, 2), (100, 2400, 200), strict=True))
    assert usage(api, since=dates[1], until=dates[2])["total"]["run_seconds"] == 24 * 3600


def test_time_after_its_node_fell_silent_does_not_count(api, running, settings):
    sandbox, now = running(**SIZE), timezone.now()
    Sandbox.objects.update(running_since=now - timedelta(hours=2))
    Node.objects.update(heartbeat_at=now - timedelta(hours=1))
    reports.give_up_on_node(fresh(sandbox))
    assert usage(api)["total"]["run_seconds"] == 3600 + settings.HEARTBEAT_INTERVAL.total_seconds()


def test_one_that_ended_before_its_start_was_heard_of_counts(api, schedule):
    sandbox = submit(**SIZE)
    schedule()
    age()
    assert report(sandbox, "exited", exit_code=0, consumed=counted(sandbox, 7)).first_started_at
    assert usage(api)["total"]["run_seconds"] == 7


def test_a_clock_that_is_set_back_loses_no_time(api, running):
    sandbox = running(**SIZE)
    Sandbox.objects.update(placed_at=timezone.now() + timedelta(minutes=10))
    report(sandbox, "exited", exit_code=0, consumed=counted(sandbox, 7))
    assert usage(api)["total"]["run_seconds"] == 7


def test_a_worker_that_is_killed_neither_adds_time_nor_takes_any_back(api, running, node):
    sandbox = running(**SIZE)
    age()
    Sandbox.objects.update(agent_version=VERSION, running_since=F("placed_at"))
    accounting.count_running()  # No heartbeat has its count yet.
    heartbeat(node, consumed={sandbox.pk: counted(sandbox, 9)})
    accounting.count_running()
    ended = report(sandbox, "lost", consumed=counted(sandbox, 4))
    assert usage(api)["total"]["run_seconds"] == ended.earlier_run_seconds == 9


@pytest.mark.parametrize("hours_by_our_clock", [-1, 1])
def test_a_node_that_forgets_a_sandbox_leaves_it_the_time_that_was_counted(
    api, running, node, hours_by_our_clock
):
    sandbox = running(**SIZE)
    age()
    since = timezone.now() - timedelta(hours=hours_by_our_clock)
    Sandbox.objects.update(agent_version=VERSION, running_since=since)
    heartbeat(node, consumed={sandbox.pk: counted(sandbox, 9)})
    accounting.count_running()
    heartbeat(node, consumed={})
    ended = report(sandbox, "lost")
    assert usage(api)["total"]["run_seconds"] == ended.earlier_run_seconds == 9


def test_a_node_cannot_claim_more_time_than_it_has_had_a_sandbox(api, running):
    sandbox = running(**SIZE)
    ended = report(sandbox, "exited", exit_code=0, consumed=counted(sandbox, 10**9))
    assert usage(api)["total"]["run_seconds"] <= (timezone.now() - ended.placed_at).total_seconds()


def test_groups_and_what_each_caller_sees(api, schedule):
    one, other = caller("-one", role="member"), caller("other", "red", role="member")
    run_by(one, "a", 10, schedule, labels={"team": "x"})
    run_by(one, "b", 20, schedule)
    run_by(other, "c", 40, schedule, labels={"team": "x"})
    job = {"name": "batch", "completions": 2, "parallelism": 2, "completion_mode": "Indexed"}
    assert other.post("/api/v1/jobs/", job | {"sandbox": {"command": ["work"]}}).status_code == 201
    controller.sweep()
    schedule()
    start_all()
    age()
    for task in Sandbox.objects.filter(owner="Job/batch"):
        report(task, "exited", exit_code=0, consumed=counted(task, 100))

    def seconds(client, by, **query):
        return {
            "/".join(it["group"].values()): it["run_seconds"]
            for it in usage(client, by=by, **query)["results"]
        }

    assert seconds(api, "project,user") == {"default/-one": 30, "red/other": 240}
    assert seconds(api, "job") == {"batch": 200, "": 70}
    assert seconds(api, "label:team") == {"x": 50, "": 220}
    assert seconds(api, "user", selector="team=x", project="red") == {"other": 40}
    assert seconds(one, "project") == {"default": 30}
    assert (
        DailyUsage.objects.filter(job="batch").values("day").distinct().count()
        == DailyUsage.objects.filter(job="batch").count()
    )

    rows = list(csv.reader(io.StringIO(api.get("/api/v1/usage/", {"by": "user", "format": "csv"}).text)))
    assert [it[:2] for it in rows] == [["user", "run_seconds"], ["other", "240.0"], ["'-one", "30.0"]]


def test_past_the_limit_time_still_counts_without_its_labels(api, schedule, monkeypatch):
    monkeypatch.setattr(accounting, "MOST_ROWS_A_DAY", 2)
    for number in range(5):
        run_by(api, f"s{number}", 1, schedule, labels={"n": str(number)})
    found = {it["group"]["label:n"]: it["run_seconds"] for it in usage(api, by="label:n")["results"]}
    assert found == {"0": 1, "1": 1, "": 3}


def test_the_page_charts_it(api, browser, schedule):
    run_by(api, "a", 7200, schedule, labels={"team": "x"})
    usage(api)
    page = parsed(browser.get("/usage/", {"by": "label", "label": "team"}).text)
    assert [it.text for it in page.select("tbody tr > *")][:3] == ["x", "2h", "4.000"]
    assert page.select(".days rect.colour-0")
    assert "label:team" in browser.get(page.select_one("[download]")["href"]).text
    assert (
        "key"
        in parsed(browser.get("/usage/", {"by": "label", "label": "a b"}).text)
        .select_one("#results .notice")
        .text
    )


@pytest.mark.parametrize(
    "query",
    [
        {"since": "soon"},
        {"since": "7"},
        {"until": "9999d99999999d"},
        {"by": "node"},
        {"by": "label:a b"},
        {"since": "1d", "until": "2d"},
    ],
)
def test_a_bad_question_names_its_field(api, query):
    answer = api.get("/api/v1/usage/", query)
    assert (answer.status_code, list(answer.json()["fields"])) == (400, list(query)[:1])


@pytest.mark.parametrize(
    ("route", "column"), [("sandboxes", "created_at"), ("events", "at"), ("audit", "at")]
)
def test_lists_take_a_period(api, route, column):
    submit("old")
    model = {"sandboxes": Sandbox, "events": Event, "audit": AuditEntry}[route]
    old = model.objects.update(**{column: datetime(2020, 5, 1, 12, tzinfo=UTC)})
    submit("new")

    def count(**query):
        return len(api.get(f"/api/v1/{route}/", query).json()["results"])

    assert (count(until="1h"), count(since="1h")) == (old, model.objects.count() - old)
    assert (
        count(since="2020-05-01", until="2020-05-02")
        == count(since="2020-05-01T14:00:00+02:00", until="7d")
        == old
    )
    assert count(until="2020-05-01T12:00:00Z") == 0
    assert api.get(f"/api/v1/{route}/", {"until": "2020-13-01"}).json()["fields"].keys() == {"until"}
