"""Threads, each with a connection of its own, against real transactions."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection
from rest_framework.test import APIClient

from apps.accounts.actions import TRIES_FOR_A_USER, begin_login
from apps.accounts.actors import CLUSTER
from apps.common.errors import Conflict
from apps.sandboxes.actions.quotas import OverQuota
from apps.sandboxes.actions.requests import create_sandbox
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import HOLDING_ROOM
from apps.scheduling.passes import Scheduler
from apps.scheduling.view import ClusterView
from cubespec.kinds import all_kinds
from cubespec.requests import NewSandbox
from tests.control.conftest import settle
from tests.support.fakes import fake_node, set_quota, submit, volume
from tests.support.kinds import CHANGEABLE, Made
from tests.support.manifests import send

pytestmark = pytest.mark.django_db(transaction=True)


def closing_connection(work, *arguments):
    try:
        return work(*arguments)
    finally:
        connection.close()


def at_once(count, work):
    barrier = threading.Barrier(count)

    def run():
        barrier.wait()
        return work()

    with ThreadPoolExecutor(count) as pool:
        return [pool.submit(closing_connection, run) for _ in range(count)]


def test_a_hundred_creates_for_ten_slots_run_exactly_ten():
    for name in ("n1", "n2"):
        fake_node(name, pods=5)
    created = threading.Event()

    def keep_scheduling():
        scheduler = Scheduler(ClusterView(), pass_size=7)
        while not created.is_set():
            scheduler.run_pass()
        settle(scheduler)

    with ThreadPoolExecutor(2) as pool:
        schedulers = [pool.submit(closing_connection, keep_scheduling) for _ in range(2)]
        creates = at_once(100, submit)
        created.set()
    for future in creates + schedulers:
        future.result()
    placed = Sandbox.objects.filter(state__in=HOLDING_ROOM)
    assert sorted(placed.values_list("node__name", flat=True)) == ["n1"] * 5 + ["n2"] * 5
    assert Sandbox.objects.filter(state="Pending", reason="Unschedulable").count() == 90


def test_racing_retries_make_one_sandbox():
    results = [it.result() for it in at_once(10, lambda: create_sandbox(CLUSTER, NewSandbox(), "key"))]
    assert {sandbox.pk for sandbox, _ in results} == {Sandbox.objects.get().pk}
    assert sum(new for _, new in results) == 1


def test_one_of_those_racing_for_a_name_gets_it():
    errors = [type(it.exception()) for it in at_once(10, lambda: submit("contested"))]
    assert (errors.count(Conflict), Sandbox.objects.count()) == (9, 1)


def test_racing_creates_fill_a_quota_exactly():
    set_quota(cpu=7)
    errors = [type(it.exception()) for it in at_once(30, lambda: submit(cpu=1))]
    assert (errors.count(OverQuota), Sandbox.objects.count()) == (23, 7)


def test_guesses_made_at_once_all_count():
    waits = [it.result() for it in at_once(30, lambda: begin_login("dev", "192.0.2.1"))]
    assert waits.count(None) <= TRIES_FOR_A_USER


def client_like(api):
    """A test client is not for several threads."""
    client = APIClient(headers={"Authorization": api.defaults["HTTP_AUTHORIZATION"]})
    client.default_format = "json"
    return client


@pytest.mark.parametrize("collection", [it.collection for it in all_kinds() if it.has_labels])
def test_labels_that_are_added_at_once_are_all_kept(api, collection):
    made, numbers = Made(api, collection), itertools.count()
    answers = at_once(40, lambda: client_like(api).patch(made.url, {"labels": {f"n{next(numbers)}": ""}}))
    assert [it.result().status_code for it in answers] == [200] * 40
    assert api.get(made.url).json()["labels"].keys() >= {f"n{number}" for number in range(40)}


def test_a_manifest_that_is_applied_meanwhile_drops_no_label(api):
    volume("data")
    numbers, spec = itertools.count(), {"resources": {"requests": {"storage": "1Gi"}}}

    def label_or_apply():
        if (number := next(numbers)) % 2:
            return client_like(api).patch("/api/v1/volumes/data/", {"labels": {f"n{number}": ""}})
        metadata = {"name": "data", "labels": {"applied": str(number)}}
        return send(client_like(api), {"kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec})

    assert {it.result().status_code for it in at_once(20, label_or_apply)} == {200}
    assert len(api.get("/api/v1/volumes/data/").json()["labels"]) == 11


@pytest.mark.parametrize("collection", CHANGEABLE)
def test_of_those_who_opened_one_version_only_one_may_write(api, collection):
    made = Made(api, collection)
    headers, body = {"If-Match": api.get(made.url)["ETag"]}, made.sample.changes[0]
    answers = at_once(
        6, lambda: getattr(client_like(api), made.sample.method)(made.url, body, headers=headers)
    )
    assert sorted(it.result().status_code for it in answers) == [200] + [409] * 5
