"""Threads, each with a connection of its own, against real transactions."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from apps.accounts.actions import TRIES_FOR_A_USER, begin_login
from apps.accounts.actors import CLUSTER
from apps.common.errors import Conflict, Forbidden
from apps.sandboxes.actions.requests import create_sandbox
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import HOLDING_ROOM
from apps.scheduling.passes import Scheduler
from apps.scheduling.view import ClusterView
from cubespec.requests import NewSandbox
from tests.control.conftest import settle
from tests.support.fakes import fake_node, set_quota, submit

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
    assert (errors.count(Forbidden), Sandbox.objects.count()) == (23, 7)


def test_guesses_made_at_once_all_count():
    waits = [it.result() for it in at_once(30, lambda: begin_login("dev", "192.0.2.1"))]
    assert waits.count(None) <= TRIES_FOR_A_USER
