"""No click loses work, and a message of success is for what happened."""

from datetime import timedelta

import pytest
from django.db.models import F
from django.utils import timezone

from apps.accounts.actors import CLUSTER
from apps.deployments.models import Deployment
from apps.sandboxes.actions import pausing, requests, snapshots
from apps.sandboxes.models import Event, Quota, Sandbox
from cubespec.requests import Fork
from tests.control.conftest import browser_of, caller
from tests.support.fakes import (
    delete,
    fake_node,
    fresh,
    priority_class,
    report,
    save,
    set_quota,
    submit,
    vacate,
)
from tests.support.html import errors_of, fields_of, parsed
from tests.support.tenants import Tenant, furnish_cluster, pages

DAY = 86400


@pytest.fixture
def node():
    return fake_node("n1")


def send(browser, path, **typed):
    return browser.post(path, fields_of(browser.get(path).text) | typed)


def days_left(sandbox):
    return round((fresh(sandbox).expires_at - timezone.now()) / timedelta(days=1))


def snapshot_of(sandbox, name=None):
    snapshot = snapshots.take_snapshot(CLUSTER, sandbox, name, passing=not name)
    save(sandbox)
    return snapshot


def test_extend_shows_what_is_left_and_changes_only_what_was_edited(browser, node, running):
    sandbox = running(lifetime=7 * DAY)
    path, end = f"/sandboxes/{sandbox.pk}/extend/", fresh(sandbox).expires_at
    assert fields_of(browser.get(path).text)["lifetime"] == "7d"
    send(browser, path)
    assert fresh(sandbox).expires_at == end
    send(browser, path, lifetime="9d")
    assert days_left(sandbox) == 9


def test_a_paused_one_is_kept_as_long_as_it_is_extended(browser, node, running):
    vacate(pausing.pause_sandbox(CLUSTER, sandbox := running()))
    send(browser, f"/sandboxes/{sandbox.pk}/extend/", retention="90d")
    assert (days_left(sandbox), fresh(sandbox).lifetime) == (90, None)
    for asked, kept in ((1, 90), (120, 120)):
        requests.extend_sandbox(CLUSTER, sandbox, asked * DAY)
        assert days_left(sandbox) == kept


@pytest.mark.parametrize(("extended", "lasts"), [(None, None), (7 * DAY, 7 * DAY), (5, 3600)])
def test_a_fork_lasts_like_its_parent_and_can_be_copied(browser, node, running, extended, lasts):
    parent = requests.extend_sandbox(CLUSTER, running(lifetime=3600, limits={"memory": "1Gi"}), extended)
    (fork,) = snapshots.make_forks(CLUSTER, parent, snapshot_of(parent), Fork())
    assert fork.lifetime == pytest.approx(lasts, abs=600)
    assert send(browser, f"/sandboxes/new/?like={fork.pk}", name="copy").status_code == 302
    assert Sandbox.objects.get(name="copy").limits == parent.limits


def test_a_rollback_offers_its_own_snapshots_first_and_chooses_none(browser, node, running):
    own, other = running("own"), running("other")
    snapshot_of(own, "older"), snapshot_of(other, "newer")
    path = f"/sandboxes/{own.pk}/rollback/"
    offered = [it.text.split(" · ")[:2] for it in parsed(browser.get(path).text).select("optgroup option")]
    assert offered == [["older", "own"], ["newer", "other"]]
    assert errors_of(send(browser, path).text).keys() == {"Snapshot"}
    assert fresh(own).state == "Running"


@pytest.fixture
def deployment(api):
    api.post("/api/v1/deployments/", {"name": "web", "sandbox": {}})
    return "/deployments/default/web/"


def test_an_edit_page_refuses_another_name(browser, deployment):
    manifest = fields_of(browser.get(path := f"{deployment}edit/").text)["manifest"]
    answer = send(browser, path, manifest=manifest.replace("name: web", "name: other"))
    assert "The name must stay web" in errors_of(answer.text)["Manifest"]
    assert Deployment.objects.count() == 1
    assert "Nothing has changed." in browser.get(send(browser, path).url).text


def test_what_would_have_no_effect_is_refused(api, browser, deployment):
    assert "present revision" in errors_of(send(browser, f"{deployment}undo/", revision=1).text)["Revision"]
    api.post("/api/v1/autoscalers/", {"name": "auto", "deployment": "web", "max_replicas": 2})
    assert "auto would undo" in errors_of(send(browser, f"{deployment}scale/", replicas=5).text)["Replicas"]
    assert send(browser, f"{deployment}scale/", replicas=0).status_code == 302


def test_a_manifest_of_which_nothing_is_applied_is_no_success(browser):
    page = send(
        browser, "/apply/", manifest="{apiVersion: v1, kind: ServiceAccount, metadata: {name: a}}"
    ).text
    assert "Nothing was applied" in page
    assert not parsed(page).select(".notice.good")


def test_the_priority_classes_of_a_quota_follow_the_last_tick(browser):
    priority_class("high", 1)
    set_quota(priority_classes=["high"])
    for ticked, stored in (({"every_class": "on"}, None), ({"priority_classes": "high"}, ["high"])):
        send(browser, "/projects/default/quota/", **ticked)
        assert Quota.objects.get().priority_classes == stored


def test_a_viewer_is_led_to_nothing_that_is_refused(schedule):
    furnish_cluster()
    tenant, viewer = Tenant("red", schedule), browser_of(caller("viewer", "red", role="viewer").user)
    offered = {
        it.get("href") or it.get("data-open") or it["data-post"]
        for route in pages()
        for it in parsed(viewer.get(tenant.path(route)).text).select("a[href^='/'], [data-open], [data-post]")
    }
    assert [it for it in offered if "/api/" not in it and viewer.get(it).status_code != 200] == []
    assert [viewer.get(it).status_code for it in ("/sandboxes/new/", "/jobs/new/", "/apply/")] == [403] * 3
    asked = fields_of(viewer.get("/what-if/").text)
    assert "It would run on" in viewer.post("/what-if/sandbox/", asked).text


def test_a_misspelt_profile_needs_attention(browser, schedule):
    submit(scheduler_name="binpak")
    schedule()
    assert "profile binpak" in parsed(browser.get("/").text).select_one("#attention").text


def test_a_list_shows_labels_and_how_many_match(browser):
    for number in range(5):
        submit(labels={"odd": str(number % 2)})
    page = parsed(browser.get("/sandboxes/?selector=odd%3D1").text)
    assert page.select_one("#matches").text == "Matches: 2"
    assert [it.text for it in page.select("tbody .chip")] == ["odd=1"] * 2


def test_the_timeline_shows_who_gave_way_to_whom(browser, running, schedule):
    fake_node("n1", cpu=1)
    priority_class("high", 10)
    victim, urgent = running("batch", cpu=1), submit("urgent", cpu=1, priority_class="high")
    schedule()
    vacate(victim)
    fake_node("n2", cpu=1)
    running(cpu=0)
    page = parsed(browser.get("/timeline/").text)

    def spans(sandbox):
        return [(it["class"][0], it.select_one("p").text) for it in page.select(f"#spans-{sandbox.pk} svg")]

    start = [("waiting", ""), ("busy", ""), ("good", "n1")]
    assert spans(urgent) == start
    assert spans(victim) == [*start, ("leaving", "for urgent"), ("busy", ""), ("good", "n2")]


def test_a_row_of_the_timeline_ends_with_its_run_and_not_with_its_deletion(browser, running):
    fake_node("n1")
    sandbox = report(running(command=["work"]), "exited", exit_code=0)
    Event.objects.update(at=F("at") - timedelta(minutes=5))
    Sandbox.objects.update(created_at=F("created_at") - timedelta(minutes=5))
    delete(sandbox)
    page = parsed(browser.get("/timeline/").text)
    assert [it["class"][0] for it in page.select(f"#spans-{sandbox.pk} svg")] == ["waiting", "busy", "good"]
