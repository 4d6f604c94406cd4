"""What holds for every kind, on every surface."""

import importlib
from pkgutil import resolve_name

import pytest
from django.contrib import admin

from apps.accounts.actors import CLUSTER
from apps.accounts.models import AuditEntry, Project
from apps.common.errors import Missing
from apps.kinds import writing
from apps.kinds.binding import all_bindings, binding_for
from apps.kinds.models import ChangeRecord
from apps.kinds.versions import Stale
from apps.manifests.models import LastApplied
from apps.nodes.models import Node
from apps.sandboxes.actions import snapshots
from apps.sandboxes.models import PriorityClass, Volume
from cubespec.kinds import all_kinds
from cubespec.moved import MOVED, RENAMED
from cubeweb.cli.kinds import find_kind
from tests.control.conftest import caller
from tests.support.fakes import change_node, fake_node, heartbeat, priority_class, save, volume
from tests.support.html import fields_of, parsed
from tests.support.kinds import CHANGEABLE, Made
from tests.support.manifests import send

IN_ADMIN = [it for it in CHANGEABLE if it != "sandboxes"]
ADMIN_FORM = "#content-main form"


@pytest.fixture
def made(api, request):
    return Made(api, request.param)


every_kind = pytest.mark.parametrize("made", CHANGEABLE, indirect=True)
every_kind_in_admin = pytest.mark.parametrize("made", IN_ADMIN, indirect=True)


@pytest.mark.parametrize("kind", all_kinds(), ids=lambda it: it.name)
def test_a_declared_kind_has_a_model_routes_and_its_names(api, kind):
    assert admin.site.is_registered(binding_for(kind).model)
    assert api.get(f"/api/v1/{kind.collection}/").status_code == 200
    assert {find_kind(it) for it in (kind.name, kind.collection, *kind.aliases.split(), *kind.readers)} == {
        kind
    }


@every_kind
def test_the_command_line_can_fill_each_column(made):
    item = made.api.get(made.url).json()
    columns = {**made.kind.columns, **made.kind.wide_columns}.values()
    assert "x" in [item[it] if isinstance(it, str) else it(item) for it in columns]


@every_kind
def test_if_match_refuses_a_stale_version_and_says_what_changed(made):
    opened = made.api.get(made.url)["ETag"]
    first = made.change(0, **{"If-Match": opened})
    assert (first.status_code, first["ETag"]) == (200, made.api.get(made.url)["ETag"])
    kept, entries = made.settings(), AuditEntry.objects.count()
    for stale in (
        made.change(1, **{"If-Match": opened}),
        made.api.delete(made.url, headers={"If-Match": opened}),
    ):
        assert (stale.status_code, stale.json()["code"]) == (409, "stale_version")
        ((name, change),) = stale.json()["fields"].items()
        assert name in made.sample.changes[0]
        assert change.startswith("operator (token")
    assert (made.settings(), AuditEntry.objects.count()) == (kept, entries)
    assert made.change(1, **{"If-Match": "soon"}).json()["fields"].keys() == {"If-Match"}
    assert made.change(1, **{"If-Match": f"W/{first['ETag']}"}).status_code == 200
    assert made.settings() != kept


@every_kind
def test_a_stale_console_form_shows_what_changed_and_keeps_what_was_typed(made, browser):
    for turn, shape in enumerate(made.sample.forms):
        url = shape.format(pk=made.row.pk)
        typed = fields_of(browser.get(url).text)
        made.change(turn % 2)
        kept, page = made.settings(), browser.post(url, typed)
        assert (page.status_code, made.settings()) == (409, kept), url
        assert "operator (token" in parsed(page.text).select("[role=alert]")[1].text
        again = fields_of(page.text)
        differing = {name for name in typed | again if typed.get(name) != again.get(name)}
        assert differing == {"csrfmiddlewaretoken", "opened_version"}
        assert browser.post(url, again).status_code == 302, url


@every_kind_in_admin
def test_a_stale_admin_form_shows_what_changed_and_keeps_what_was_typed(made, browser):
    url = f"{made.admin_url}{made.row.pk}/change/"
    before, typed = made.settings(), fields_of(browser.get(url).text, ADMIN_FORM)
    made.change(0)
    kept, page = made.settings(), browser.post(url, typed)
    assert (page.status_code, made.settings()) == (409, kept)
    assert "operator (token" in parsed(page.text).select_one(".errorlist").text
    assert browser.post(url, fields_of(page.text, ADMIN_FORM)).status_code == 302
    assert made.settings() == before


@every_kind_in_admin
def test_admin_does_not_delete_what_changed_since_its_question(made, browser):
    url, rows = f"{made.admin_url}{made.row.pk}/delete/", made.binding.model.objects.filter(pk=made.row.pk)
    asked = fields_of(browser.get(url).text, "#content form")
    made.change(0)
    page = browser.post(url, asked, follow=True)
    assert "was changed meanwhile" in parsed(page.text).select_one(".messagelist").text
    assert rows.exists()
    assert int(fields_of(page.text, "#content form")["opened_version"]) > int(asked["opened_version"])


@every_kind_in_admin
def test_admin_refuses_by_the_field_what_the_api_refuses(made, browser):
    change = f"{made.admin_url}{made.row.pk}/change/"
    good = fields_of(browser.get(change).text, ADMIN_FORM)
    project = Project.objects.create(name="other")  # Of some kinds, a project has only one.
    before, count = made.settings(), made.binding.model.objects.count()
    for name, value in made.sample.faulty.items():
        url = f"{made.admin_url}add/" if name == "name" else change
        page = browser.post(url, good | {"project": project.pk, "deployment": "other", name: value})
        assert parsed(page.text).select(f".field-{name} .errorlist"), (
            name,
            parsed(page.text).select(".errorlist"),
        )
        assert fields_of(page.text, ADMIN_FORM)[name] == str(value)
    assert (made.settings(), made.binding.model.objects.count()) == (before, count)


@every_kind
def test_what_was_deleted_does_not_come_back_and_leaves_one_entry(made):
    made.change(0)
    if isinstance(made.row, Node):
        heartbeat(made.row, ready=False)
    assert made.api.delete(made.url).status_code == 204
    assert made.change(1).status_code == 404
    with pytest.raises(Missing):
        writing.save(CLUSTER, made.row)
    with pytest.raises(Missing):
        writing.delete(CLUSTER, made.row)
    assert AuditEntry.objects.filter(action=f"{made.row._meta.model_name}.delete").count() == 1
    made.binding.model.objects.filter(pk=made.row.pk).delete()  # A sandbox's row stays until it is pruned.
    assert not ChangeRecord.about(made.row).exists()


def test_a_volume_that_its_node_has_yet_to_erase_does_not_come_back(api):
    stale = volume("data")
    Volume.objects.update(node=fake_node("n1"))
    api.delete("/api/v1/volumes/data/")
    with pytest.raises(Missing):
        writing.save(CLUSTER, stale)
    assert api.get("/api/v1/volumes/").json()["results"] == []


def test_update_takes_values_and_an_expected_version():
    key = volume("data").pk
    assert writing.update(CLUSTER, Volume, key, {"size": 2 << 30}, 1).version == 2
    with pytest.raises(Stale, match='size: cubeweb set it to "2Gi"'):
        writing.update(CLUSTER, Volume, key, {"labels": {"a": "b"}}, 1)
    assert writing.update(CLUSTER, Volume, key, {"size": 2 << 30}, 2).version == 2


def test_a_heartbeat_makes_no_version_stale(api):
    node = fake_node("n1")
    opened = api.get("/api/v1/nodes/n1/")["ETag"]
    heartbeat(node, ready=False)
    assert api.get("/api/v1/nodes/n1/")["ETag"] != opened
    assert api.patch("/api/v1/nodes/n1/", {"cordoned": True}, headers={"If-Match": opened}).status_code == 200


def test_a_stale_version_tells_nothing_to_one_who_may_not_write(api):
    volume("data")
    viewer = caller("viewer", role="viewer")
    assert viewer.patch("/api/v1/volumes/data/", {}, headers={"If-Match": '"9"'}).status_code == 403


def test_two_edits_of_one_label_conflict(browser):
    node = fake_node("n1", labels={"team": "red"})
    typed = fields_of(browser.get("/nodes/n1/labels/").text)
    change_node(node, labels={"team": "blue"})
    typed["labels"] = typed["labels"].replace("team=red", "team=green")
    assert browser.post("/nodes/n1/labels/", typed).status_code == 409
    assert Node.objects.get().labels["team"] == "blue"


def test_a_quota_that_was_made_or_changed_meanwhile_is_not_undone(api, browser):
    for sandboxes in (5, 6):
        typed = fields_of(browser.get("/projects/default/quota/").text)
        opened = api.get(url := "/api/v1/projects/default/quota/")["ETag"]
        assert api.put(url, {"sandboxes": sandboxes}, headers={"If-Match": opened}).status_code == 200
        assert browser.post("/projects/default/quota/", typed).status_code == 409
        assert api.put(url, {}, headers={"If-Match": opened}).status_code == 409
        assert api.get(url).json()["sandboxes"] == sandboxes


def test_a_stale_user_form_does_not_enable_them_again(browser):
    user = caller("dev", role="member").user
    typed = fields_of(browser.get(url := f"/users/{user.pk}/edit/").text)
    writing.update(CLUSTER, type(user), user.pk, {"is_active": False})
    assert browser.post(url, typed).status_code == 409
    user.refresh_from_db()
    assert not user.is_active


def test_what_a_deployment_names_cannot_be_deleted(api, running):
    fake_node("n1")
    priority_class("high", 1)
    volume("data")
    api.post("/api/v1/templates/", {"name": "own"})
    api.post("/api/v1/templates/own/build/")
    snapshots.take_snapshot(CLUSTER, sandbox := running(), "early")
    save(sandbox)
    for number, (url, named) in enumerate(
        {
            "priority-classes/high": {"priority_class": "high"},
            "volumes/data": {"mounts": [{"volume": "data", "path": "/data"}]},
            "snapshots/early": {"snapshot": "early"},
            "templates/own/versions/1": {"template": "own:1"},
            "templates/own": {"template": "own"},
        }.items()
    ):
        api.post("/api/v1/deployments/", {"name": f"web-{number}", "replicas": 0, "sandbox": named})
        refusal = api.delete(f"/api/v1/{url}/")
        assert (refusal.status_code, f"Deployment/web-{number}" in refusal.json()["message"]) == (409, True)
        api.delete(f"/api/v1/deployments/web-{number}/")
        assert api.delete(f"/api/v1/{url}/").status_code == 204


def test_a_bulk_delete_in_admin_is_all_or_nothing(api, browser):
    for name in "abc":
        priority_class(name, 1)
    api.post("/api/v1/deployments/", {"name": "web", "replicas": 0, "sandbox": {"priority_class": "b"}})
    chosen = {"action": "delete_selected", "post": "yes"}
    chosen["_selected_action"] = list(PriorityClass.objects.values_list("pk", flat=True))
    page = browser.post("/admin/sandboxes/priorityclass/", chosen, follow=True)
    assert "Nothing was changed. Priority class b is in use by Deployment/web" in page.text
    assert PriorityClass.objects.count() == 3
    assert not admin.models.LogEntry.objects.exists()
    assert not AuditEntry.objects.filter(action="priorityclass.delete").exists()


def test_the_last_manifest_goes_with_its_object(api):
    spec = {"resources": {"requests": {"storage": "1Gi"}}}
    send(api, {"kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec})
    assert LastApplied.about(Volume.objects.get()).exists()
    api.delete("/api/v1/volumes/data/")
    assert not LastApplied.objects.exists()


def test_no_kind_is_bound_twice():
    bound = [it.kind.name for it in all_bindings() if it.kind]
    assert sorted(bound) == sorted(it.name for it in all_kinds())


@pytest.mark.parametrize("old", MOVED)
def test_a_module_that_moved_keeps_its_old_path(old):
    assert importlib.import_module(old) is importlib.import_module(MOVED[old])


@pytest.mark.parametrize("module", RENAMED)
def test_what_was_renamed_keeps_its_old_name(module):
    for old, new in RENAMED[module].items():
        assert resolve_name(f"{module}:{old}") == resolve_name(new if ":" in new else f"{module}:{new}")


def test_an_action_takes_its_arguments_by_their_released_names(api):
    delete = resolve_name("apps.sandboxes.actions.volumes:delete_volume")
    delete(CLUSTER, volume=volume("first"))
    delete(volume=volume("second"), actor=CLUSTER)
    assert api.get("/api/v1/volumes/").json()["results"] == []
