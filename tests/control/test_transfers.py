"""A node's own client against the real routes: a transfer that breaks off carries on where it was."""

import asyncio
import contextlib
import errno
import gc
import hashlib
import http.client
import os
import sys
import threading
import weakref
from types import SimpleNamespace

import httpx
import pytest
from django.core.files.storage import storages

from apps.accounts.actors import CLUSTER
from apps.common.cleanup import when_request_ends
from apps.sandboxes.actions import blobs, pausing
from apps.sandboxes.for_nodes import partial_uploads
from apps.sandboxes.models import Blob, Sandbox
from cubenode import layout
from cubenode.control_plane import store
from cubenode.control_plane.control import ControlPlane, Interrupted
from tests.support.fakes import fake_node, fresh, report
from tests.support.waiting import until

DATA = os.urandom(8 << 20)
DIGEST = hashlib.sha256(DATA).hexdigest()
BREAKS_AFTER = 3 << 20


class Wire:
    """Passes a node's calls to the server, and breaks each connection after some bytes."""

    def __init__(self, server, node):
        self._server, self._node, self.passed = server, node, 0

    async def _copy(self, reader, writer):
        sent = 0
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while sent < BREAKS_AFTER and (data := await reader.read(1 << 16)):
                writer.write(data)
                await writer.drain()
                sent, self.passed = sent + len(data), self.passed + len(data)

    async def _serve(self, reader, writer):
        far_reader, far_writer = await asyncio.open_connection(*self._server.split(":"))
        await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    def run(self, sandbox, work):
        async def main():
            async with await asyncio.start_unix_server(self._serve, layout.SOCKETS / "control"):
                control = ControlPlane(
                    SimpleNamespace(remote=None, control_socket="control", token=self._node.token)
                )
                return await work(store.Store(control, f"sandboxes/{sandbox.pk}"))

        self.passed = 0
        return asyncio.run(main())


@pytest.fixture
def wire(server, tmp_path, monkeypatch):
    for name in ("SOCKETS", "PARTIAL"):
        monkeypatch.setattr(layout, name, tmp_path)
    monkeypatch.setattr(store, "RETRY_SECONDS", 0.2)
    (tmp_path / "state").write_bytes(DATA)
    return Wire(server, fake_node("n1"))


def test_both_ways_only_the_rest_is_sent_again(wire, running, tmp_path, settings):
    sandbox = pausing.pause_sandbox(CLUSTER, running())
    assert wire.run(sandbox, lambda it: it.put(tmp_path / "state")) == DIGEST
    with storages["states"].open(Blob.objects.get(pk=DIGEST).path) as stored:
        assert stored.read() == DATA
    assert wire.passed < 3 * len(DATA)

    Sandbox.objects.update(state="Starting")
    sandbox.blobs.add(DIGEST)
    (tmp_path / DIGEST).write_bytes(DATA[: 4 << 20])  # As a worker that was killed leaves it.
    wire.run(sandbox, lambda it: it.get(DIGEST, tmp_path / "fetched"))
    assert ((tmp_path / "fetched").read_bytes(), wire.passed < 5 << 20) == (DATA, True)
    assert not (tmp_path / DIGEST).exists()


@pytest.mark.parametrize(("offset", "status"), [(0, 400), (5, 409)])
def test_an_upload_that_is_wrong_leaves_nothing(wire, server, running, settings, offset, status):
    sandbox = pausing.pause_sandbox(CLUSTER, running())
    url = f"http://{server}/node/v1/sandboxes/{sandbox.pk}/blobs/{DIGEST}/"
    with httpx.Client(headers={"Authorization": f"Bearer {wire._node.token}"}, trust_env=False) as node:
        assert node.put(url, params={"offset": offset}, content=b"other").status_code == status
        assert node.post(url).headers["CubeWeb-Offset"] == "0"
    assert not Blob.objects.exists()


def test_a_store_that_fails_after_the_node_hung_up_logs_no_crash(wire, server, running, monkeypatch, caplog):
    sandbox, receive = pausing.pause_sandbox(CLUSTER, running()), blobs.receive
    has_arrived, tasks = threading.Event(), []

    async def outlast_the_node(*arguments):
        await receive(*arguments)
        tasks.append(asyncio.current_task())
        when_request_ends((has_left := asyncio.Event()).set)
        has_arrived.set()
        await has_left.wait()
        raise OSError(errno.EIO, "It is not mounted")

    monkeypatch.setattr(blobs, "receive", outlast_the_node)
    with contextlib.closing(http.client.HTTPConnection(server)) as node:
        path = f"/node/v1/sandboxes/{sandbox.pk}/blobs/{DIGEST}/"
        node.request("PUT", path, DATA, {"Authorization": f"Bearer {wire._node.token}"})
        until(has_arrived.is_set)
    until(tasks[0].done)
    gone = weakref.ref(tasks.pop())  # asyncio logs a task's unread error when it frees the task.
    until(lambda: gc.collect() >= 0 and gone() is None)
    assert [it.message for it in caplog.records if it.name == "asyncio"] == []
    assert partial_uploads.arrived(sandbox.pk, DIGEST) == 0


def test_a_victim_is_not_spared_for_the_control_planes_fault(running):
    fake_node("n1")
    sandbox = pausing.pause_sandbox(CLUSTER, running())
    report(sandbox, "pause-failed", pause=1, reason="ControlPlaneAway")
    assert (fresh(sandbox).state, fresh(sandbox).deadline, fresh(sandbox).pause_failures) == (
        "Running",
        None,
        0,
    )


def test_a_transfer_that_gets_no_further_is_given_up(wire, running, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(sys.modules[__name__], "BREAKS_AFTER", 0)
    with pytest.raises(Interrupted):
        wire.run(running(), lambda it: it.put(tmp_path / "state"))
