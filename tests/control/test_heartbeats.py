"""Heartbeats are answered in batches. Nobody may be able to tell."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.accounts import secrets
from apps.nodes.models import Node
from apps.sandboxes.for_nodes.heartbeats import answer_routine
from apps.sandboxes.models import Volume
from cubespec.messages import PROTOCOL_HEADER, PROTOCOL_VERSION, Heartbeat
from tests.control.test_nodes import as_node
from tests.support.fakes import fake_node, volume

CALM = {"usage": {"cpu": 250}, "snapshots": []}
SNAPSHOT = {"template": "base", "cpus": 1, "memory": 1, "disk": 1, "state": "Ready"}


def batched(node, **fields):
    digest = secrets.digest(node.token)
    return answer_routine({digest: Heartbeat(**CALM | fields)}).get(digest)


def test_a_batch_answers_and_records_as_the_view_does(running):
    node = fake_node("n1")
    usage = {running().pk: {"memory": 5}}
    reply = batched(node, sandboxes=usage)
    after_batch = Node.objects.values().get()
    assert (
        httpx.Response(200, text=reply).json()
        == as_node(node).send("heartbeat/", CALM | {"sandboxes": usage}).json()
    )
    after_view = Node.objects.values().get()
    assert {it for it in after_view if after_view[it] != after_batch[it]} == {
        "version",
        "heartbeat_at",
        "heartbeat_due_at",
    }
    assert (after_batch["used_cpu"], after_batch["heartbeat_due_at"] > node.heartbeat_due_at) == (250, True)


NEWS = [{"ready": False}, {"pressure": ["memory"]}, {"snapshots": [SNAPSHOT]}, {"cpu_saturated": True}]


@pytest.mark.parametrize("news", NEWS)
def test_a_batch_takes_news_as_the_view_does(news, wakes):
    def facts(node):
        node.refresh_from_db()
        taints = [str(it) for it in node.taints.all()]
        return node.revision, node.reason, node.snapshots, node.cpu_saturated, taints

    one, other = fake_node("n1"), fake_node("n2")
    for said in (news, {}):
        before = facts(one)
        with wakes() if said else contextlib.nullcontext():
            assert batched(one, **said)
        assert as_node(other).send("heartbeat/", CALM | said).status_code == 200
        assert facts(one) == facts(other)
        assert facts(one) != before or "pressure" in news


def test_a_batch_takes_news_of_volumes():
    node, stored = fake_node("n1"), volume("data")
    Volume.objects.update(node=node)
    batched(node, volumes={stored.pk: 7})
    assert Volume.objects.get().used == 7
    Volume.objects.update(deleted=True)
    assert json.loads(batched(node, volumes={stored.pk: 7}))["deleted_volumes"] == [stored.pk]
    batched(node)
    assert not Volume.objects.exists()


def test_the_queries_of_a_batch_of_news_do_not_grow_with_it():
    def queries(names):
        beats = {secrets.digest(fake_node(it).token): Heartbeat(**CALM | NEWS[0] | NEWS[2]) for it in names}
        Node.objects.update(heartbeat_at=None)
        with CaptureQueriesContext(connection) as made:
            assert answer_routine(beats).keys() == beats.keys()
        return len(made)

    assert queries("ab") == queries("cdefghijklmn")


def test_each_of_a_crowd_gets_its_own_answer(server, running):
    nodes = [fake_node(f"n{number}") for number in range(6)]
    held = [running(node_name=node.name).pk for node in nodes]

    def send(token, body=CALM):
        headers = {"Authorization": f"Bearer {token}", PROTOCOL_HEADER: str(PROTOCOL_VERSION)}
        return httpx.post(f"http://{server}/node/v1/heartbeat/", json=body, headers=headers, trust_env=False)

    with ThreadPoolExecutor(8) as pool:
        *answers, stranger = pool.map(send, [*(it.token for it in nodes), "unknown"])
    assert [[it["id"] for it in answer.json()["assignments"]] for answer in answers] == [[it] for it in held]
    assert (stranger.status_code, send(nodes[0].token, {}).status_code) == (401, 400)
    assert send(nodes[0].token, CALM | {"ready": False}).is_success
    assert not Node.objects.get(name="n0").ready
