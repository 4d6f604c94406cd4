"""What many fake nodes cost a web process: their heartbeats and streams at rest, and news from all at once.

Usage: [TEST_DATABASE=sqlite] python -m benchmarks.heartbeats [--nodes 1000] [--each 10] [--seconds 30]
"""

import argparse
import asyncio
import os
import random
import time

os.environ |= {"TEST_DATABASE": os.environ.get("TEST_DATABASE", "postgresql"), "TEST_DURABLY": "1"}

from benchmarks.control_plane import control_plane  # It sets Django up, so it comes first.

# isort: split
import contextlib

import psutil
from django.conf import settings

from apps.accounts import secrets
from apps.nodes.models import Node
from benchmarks.figures import Spread, cpu_seconds, judge
from cubespec.messages import PROTOCOL_HEADER, PROTOCOL_VERSION, Heartbeat, HeartbeatReply
from tests.support.crowd import add_nodes, add_sandboxes

INTERVAL = settings.HEARTBEAT_INTERVAL.total_seconds()


async def beat(host, node, sandbox_ids, latencies, news):
    """Over a connection of its own. A client library would take more of the machine than the server does."""
    rng = random.Random(node.pk)
    await asyncio.sleep(rng.uniform(0, INTERVAL))
    reader, writer = await asyncio.open_connection(*host.split(":"))
    head = (
        f"POST /node/v1/heartbeat/ HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {node.name}\r\n"
        f"{PROTOCOL_HEADER}: {PROTOCOL_VERSION}\r\nContent-Length: "
    )
    while True:
        usage = {"cpu": rng.randrange(1000), "memory": rng.randrange(1 << 30), "ephemeral-storage": 1 << 20}
        heartbeat = Heartbeat(
            usage=usage, snapshots=node.snapshots, sandboxes=dict.fromkeys(sandbox_ids, usage)
        )
        body, began = heartbeat.model_dump_json(), time.perf_counter()
        writer.write(f"{head}{len(body)}\r\n\r\n{body}".encode())
        answer = (await reader.readuntil(b"\r\n\r\n")).lower()
        reply = await reader.readexactly(int(answer.partition(b"content-length:")[2].split()[0]))
        assert {it.id for it in HeartbeatReply.model_validate_json(reply).assignments} == set(sandbox_ids)
        latencies.append(time.perf_counter() - began)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(news.wait(), INTERVAL - latencies[-1])
            node.snapshots = [it | {"spares": it["spares"] + 1} for it in node.snapshots]


async def listen(host, node):
    await asyncio.sleep(random.Random(node.name).uniform(0, 2 * INTERVAL))
    reader, writer = await asyncio.open_connection(*host.split(":"))
    headers = f"Host: localhost\r\nAuthorization: Bearer {node.name}\r\n"
    writer.write(f"GET /node/v1/nudges/ HTTP/1.1\r\n{headers}\r\n".encode())
    assert b" 200 " in await reader.readline()
    while await reader.readline():
        pass
    raise AssertionError("the stream of nudges ended")


async def measure(host, nodes, sandboxes, seconds):
    latencies, held = [], {node.pk: [] for node in nodes}
    for sandbox in sandboxes:
        held[sandbox.node_id].append(sandbox.pk)
    news = asyncio.Event()
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(beat(host, it, held[it.pk], latencies, news)) for it in nodes]
        tasks += [group.create_task(listen(host, it)) for it in nodes]
        await asyncio.sleep(4 * INTERVAL)
        latencies.clear()
        before = cpu_seconds(psutil.Process().children(recursive=True))
        await asyncio.sleep(seconds)
        used = cpu_seconds(psutil.Process().children(recursive=True)) - before
        at_rest = latencies.copy()
        latencies.clear()
        news.set()
        news.clear()
        began = time.perf_counter()
        while len(latencies) < len(nodes):
            await asyncio.sleep(0.01)
        burst = time.perf_counter() - began
        for task in tasks:
            task.cancel()
    print(f"{len(at_rest) / seconds:.0f} heartbeats a second, answered in {Spread.of(at_rest)}")
    judge(f"Cores that the heartbeats of {len(nodes)} nodes take", used / seconds, at_most=0.5)
    print(f"With news from all at once, each is answered in {Spread.of(latencies)}")
    judge("Intervals until the last of them is answered", burst / INTERVAL, at_most=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--each", type=int, default=10, help="sandboxes on each node")
    parser.add_argument("--seconds", type=float, default=120)
    args = parser.parse_args()
    with control_plane() as plane:
        nodes = add_nodes(args.nodes)
        for node in nodes:
            node.token_digest = secrets.digest(node.name)
        Node.objects.bulk_update(nodes, ["token_digest"])
        sandboxes = add_sandboxes(args.each * args.nodes, nodes)
        asyncio.run(measure(plane.start_web()[0], nodes, sandboxes, args.seconds))


if __name__ == "__main__":
    main()
