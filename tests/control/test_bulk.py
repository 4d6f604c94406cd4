"""Acting on all the sandboxes that a selector picks, and listing them for the SDK."""

import itertools

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from apps.accounts.models import AuditEntry
from apps.common.filters import HasEntry
from apps.e2b import describing
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import NEXT_STATES, State
from tests.control.conftest import caller
from tests.support.crowd import add_sandboxes
from tests.support.fakes import fake_node, fresh, reasons, submit, vacate

BULK = "/api/v1/bulk/sandboxes"
RUN = {"labels": {"run": "1"}}


def states(answer):
    return {it["name"]: it["state"] for it in answer.json()["results"]}


def test_a_delete_takes_the_selected_of_one_project(api, running):
    fake_node("n1")
    placed, waiting, spared = running("placed", **RUN), submit("waiting", **RUN), submit()
    caller("other", "other")
    foreign = submit(project="other", **RUN)
    assert states(api.post(f"{BULK}/delete/?selector=run=1")) == {
        "placed": "Terminating",
        "waiting": "Deleted",
    }
    assert [fresh(it).state for it in (spared, foreign)] == ["Pending", "Pending"]
    assert (reasons(waiting), vacate(placed).state) == (["Created", "Deleted"], "Deleted")
    entries = AuditEntry.objects.filter(action="sandbox.delete", project_name="default")
    assert {it.target for it in entries} == {str(placed), str(waiting)}
    assert list(states(api.post(f"{BULK}/delete/?selector=run=1&all_projects=true"))) == [foreign.name]


@pytest.mark.parametrize(
    "query", ["", "?selector=", "?selector=%20", "?all=true&selector=a", "?selector=a=("]
)
def test_nothing_is_selected_by_a_slip(api, query):
    sandbox = submit()
    assert (api.post(f"{BULK}/delete/{query}").status_code, fresh(sandbox).state) == (400, "Pending")


def test_the_queries_of_a_delete_do_not_grow_with_its_size(api):
    def queries(count):
        add_sandboxes(count)
        with CaptureQueriesContext(connection) as made:
            assert len(states(api.post(f"{BULK}/delete/?all=true"))) == count
        return len(made)

    queries(1)
    assert queries(3) == queries(100)


def test_a_pause_names_those_that_it_cannot_pause(api, running):
    fake_node("n1")
    placed, _ = running("placed", **RUN), submit("waiting", **RUN)
    answer = api.post(f"{BULK}/pause/?selector=run")
    assert states(answer) == {"placed": "Pausing"}
    assert [(it["name"], it["code"]) for it in answer.json()["refused"]] == [("waiting", "not_running")]
    vacate(placed)
    assert states(api.post(f"{BULK}/resume/?selector=run"))["placed"] == "Pending"


def test_a_label_changes_all_or_none(api):
    sandboxes = submit(**RUN), submit("taken", labels={"run": "1", "team": "a"})
    change = {"labels": {"team": "b", "run": None}}
    refused = api.post(f"{BULK}/label/?selector=run&overwrite=false", change)
    assert (refused.status_code, refused.json()["message"]) == (409, "taken already has team=a.")
    assert fresh(sandboxes[0]).labels == {"run": "1"}
    api.post(f"{BULK}/label/?selector=run", change)
    assert [fresh(it).labels for it in sandboxes] == [{"team": "b"}] * 2


def test_the_sdks_query_agrees_with_its_states():
    node, now = fake_node("n1"), timezone.now()
    for state, started, expires, expiry in itertools.product(
        State, (now, None), (now, None), ("Delete", "Pause")
    ):
        for then in NEXT_STATES[state] if state in (State.PAUSING, State.TERMINATING) else [State.RUNNING]:
            if started or state != State.PAUSING:
                fields = {"started_at": started, "expires_at": expires, "on_expiry": expiry}
                Sandbox.objects.filter(pk=submit().pk).update(
                    state=state, state_after_teardown=then, node=node, **fields
                )
    for wanted in (["running"], ["paused"], ["running", "paused"]):
        expected = {it for it in Sandbox.objects.all() if describing.state_of(it) in wanted}
        assert set(Sandbox.objects.filter(describing.in_states(wanted))) == expected != set()


@pytest.mark.parametrize("key", ["1", "true", 'a"b', "a.b", "$", "é", "%s"])
def test_metadata_is_found_by_any_key(key):
    wanted, *_ = (submit(annotations=it) for it in ({key: "1"}, {key: "2"}, {"other": "1"}))
    assert list(Sandbox.objects.filter(HasEntry("annotations", key, "1"))) == [wanted]
