"""What one project's load does to another, on a real cluster with real VMs.

Usage: python -m benchmarks.neighbours [--postgresql] [--only waits|sessions]
"""

import argparse
import asyncio
import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import httpx
from e2b import AsyncSandbox, ServiceBusyException, TimeoutException

from benchmarks.figures import Spread, judge, timed
from cubeweb import env_file
from cubeweb.home import Home
from cubeweb.local.foreground import allow_open_files
from tests.support.cluster import Cluster
from tests.support.postgres import Postgres
from tests.support.waiting import until

WAITS, SOCKETS, WAITED_FOR = 5000, 2000, 500
SESSIONS, COMMANDS = 60, 3
OPENED_A_SECOND = 400  # Within the limit on a token's rate.
SAMPLE_SECONDS = 15
SILENT_SECONDS = 27  # Sampling must end before the first silent socket is closed, 30 s after it was opened.
UPGRADE = (
    "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: "
    + "A" * 22
    + "==\r\n"
)


def open_many(cluster, token, paths, headers=""):
    address, connections, began = httpx.URL(cluster.url), [], time.monotonic()
    for path in paths:
        time.sleep(max(0, began + len(connections) / OPENED_A_SECOND - time.monotonic()))
        connections.append(socket.create_connection((address.host, address.port)))
        head = f"Host: localhost\r\nAuthorization: Bearer {token}\r\n{headers}"
        connections[-1].sendall(f"GET /api/v1/{path} HTTP/1.1\r\n{head}\r\n".encode())
    return connections


def is_silent(connection):
    """Apart from a websocket's ping, which comes after 20 s."""
    try:
        received = connection.recv(4096, socket.MSG_DONTWAIT)
        return received[:1] == b"\x89" and len(received) == 2 + received[1]
    except BlockingIOError:
        return True


def latencies(cluster, sandbox, seconds=SAMPLE_SECONDS):
    """A token is made about each second meanwhile."""
    requests, commands, tokens, began = [], [], 0, time.monotonic()
    while (elapsed := time.monotonic() - began) < seconds:
        if tokens <= elapsed:
            tokens += 1
            cluster.call("POST", "tokens/", {"name": "passing"})
        requests += [timed(cluster.call, "GET", "whoami/") for _ in range(5)]
        commands.append(timed(cluster.execute, sandbox, "true"))
    return {"request": Spread.of(requests), "exec": Spread.of(commands)}


def waits(cluster):
    cluster.call("POST", "projects/", {"name": "greedy"})
    token = cluster.call("POST", "tokens/", {"name": "greedy", "project": "greedy"})["token"]
    ids = [cluster.submit(project="greedy", node_selector={"no": "where"})["id"] for _ in range(WAITED_FOR)]
    (web,), sandbox = cluster.processes("cubeweb.serve"), cluster.create()
    latencies(cluster, sandbox)
    at_rest, memory, descriptors = latencies(cluster, sandbox), web.memory_info().rss, web.num_fds()

    polls = (f"sandboxes/{ids[it % len(ids)]}/?after_version=999999&timeout=600" for it in range(WAITS))
    waiting = open_many(cluster, token, polls)
    until(lambda: web.cpu_percent(0.5) < 20)
    began = time.monotonic()
    sockets = open_many(cluster, token, [f"sandboxes/{ids[0]}/exec/"] * SOCKETS, UPGRADE)
    assert all(b" 101 " in it.recv(4096) for it in sockets)
    seconds = min(SAMPLE_SECONDS, began + SILENT_SECONDS - time.monotonic())
    print(f"Sampling for {seconds:.0f} s")
    loaded, grown = latencies(cluster, sandbox, seconds), (web.memory_info().rss - memory) / 1e6
    still_open = sum(map(is_silent, waiting)), sum(map(is_silent, sockets))
    for name, spread in loaded.items():
        print(f"Another project's {name}: {at_rest[name]} at rest, {spread} beside them")
        judge(f"p95 of its {name}, over that at rest", spread.p95 / at_rest[name].p95, at_most=2)
    judge("MB that the web process grew by", grown, at_most=200)
    assert still_open == (WAITS, SOCKETS), still_open

    for connection in waiting + sockets:
        connection.close()
    until(lambda: web.cpu_percent(2) < 10)
    print(f"Descriptors: {descriptors} before, {web.num_fds()} afterwards, in {web.num_threads()} threads")
    cluster.said("delete", "sandboxes", "--all", "--all-projects")


async def session(outcomes):
    """A create that finds no room in the SDK's time says so, and is made again."""
    began = time.monotonic()
    while True:
        try:
            sandbox = await AsyncSandbox.create(timeout=1800)
            break
        except ServiceBusyException as error:
            outcomes["creates refused"].append(str(error))
        except httpx.TimeoutException as error:
            outcomes["creates unanswered"].append(str(error))
    outcomes["create"].append(time.monotonic() - began)
    for _ in range(COMMANDS):
        began = time.monotonic()
        try:
            assert (await sandbox.commands.run("echo $((6 * 7))")).stdout == "42\n"
        except TimeoutException as error:
            outcomes["timeouts"].append(str(error))
        outcomes["command"].append(time.monotonic() - began)


def sessions(cluster):
    async def run(count):
        await asyncio.gather(*(session(outcomes) for _ in range(count)))

    os.environ |= {
        name: it for name, it in env_file.read(Home(cluster.home)).items() if name.startswith("E2B_")
    }
    os.environ["NO_PROXY"] = "127.0.0.1"
    for count in (1, SESSIONS):
        outcomes = defaultdict(list)
        with subprocess.Popen([sys.executable, "-c", "while True: pass" if count > 1 else ""]) as burner:
            try:
                asyncio.run(run(count))
            finally:
                burner.kill()
        creates, commands = (Spread.of(outcomes[it]) for it in ("create", "command"))
        print(
            f"{count} at once: a create takes {creates}, and {len(outcomes['creates refused'])} were refused"
        )
        print(f"  {len(outcomes['creates unanswered'])} creates got no answer in the SDK's time")
        print(f"  A command takes {commands}, and the slowest {max(outcomes['command']):.1f} s")
        cluster.said("delete", "sandboxes", "--all", timeout=600)
    judge("Commands that timed out", len(outcomes["timeouts"]), at_most=0)


def main():
    parts = {"waits": waits, "sessions": sessions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgresql", action="store_true")
    parser.add_argument("--only", choices=parts)
    args = parser.parse_args()
    allow_open_files()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as held:
        database = (
            {"CUBEWEB_DATABASE_URL": held.enter_context(Postgres(durable=True)).url()}
            if args.postgresql
            else {}
        )
        cluster = held.enter_context(Cluster(Path(folder, "home"), **database))
        cluster.end_pool()
        for name in [args.only] if args.only else parts:
            parts[name](cluster)


if __name__ == "__main__":
    main()
