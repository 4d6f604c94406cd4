"""What a long queue of hopeless sandboxes costs: the scheduler, lists, and deleting them. Its nodes are fake.

Usage: [TEST_DATABASE=postgresql] python -m benchmarks.long_queue [--waiting 50000] [--deleted 10000]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ["TEST_DURABLY"] = "1"

from benchmarks.control_plane import control_plane  # It sets Django up, so it comes first.

# isort: split
import httpx
import psutil
from django.conf import settings
from django.db import connection

from apps.common import hints
from apps.sandboxes.models import Sandbox
from benchmarks.figures import Spread, cpu_seconds, judge, timed
from tests.control.conftest import browser_of, caller
from tests.support.cluster import CHECKOUT
from tests.support.crowd import add_nodes, add_sandboxes
from tests.support.fakes import delete, fresh, report, submit
from tests.support.release import Installation
from tests.support.waiting import until

STARTS = 20
HOPELESS = {"placement": {"node_selector": {"no": "where"}}}
LISTS = (
    "/e2b/v2/sandboxes",
    "/e2b/v2/sandboxes?metadata=a%3Db",
    "/api/v1/sandboxes/",
    "/api/v1/sandboxes/?state=Running",
    "/api/v1/sandboxes/?state=Pending",
    "/api/v1/sandboxes/?selector=app%3Dapp-7",
    "/api/v1/sandboxes/?selector=app%3Dnone",
    "/api/v1/events/",
    "/api/v1/nodes/",
    "/sandboxes/",
    "/queue/",
)
# Both versions run this, each with its own code.
DELETING = """
import os, subprocess, sys, time
from benchmarks.control_plane import control_plane
from tests.control.conftest import caller
from tests.support.crowd import Sandbox, add_nodes, add_sandboxes
with control_plane() as plane, plane.scheduler():
    add_nodes(10)
    for _ in range({count} // 100):  # The release's list never ends if over 1,000 are equally old.
        add_sandboxes(100, **{hopeless})
    token = caller("dev", role="member").defaults["HTTP_AUTHORIZATION"].split()[1]
    env = os.environ | dict(CUBEWEB_URL="http://" + plane.start_web()[0], CUBEWEB_TOKEN=token)
    def cubeweb(*words):
        subprocess.check_output([sys.executable, "-m", "cubeweb", *words], env=env)
    cubeweb("label", "sandbox", "s0", "wakes=the-scheduler")
    while Sandbox.objects.filter(reason="").exists():
        time.sleep(1)
    began = time.perf_counter()
    cubeweb("delete", "sandboxes", "-l", "app")
    print(time.perf_counter() - began)
    assert not Sandbox.objects.exclude(state="Deleted").exists()
"""


def cost_of_a_start(scheduler):
    """With one start, one delete and one sweep each second."""
    before = cpu_seconds([scheduler])
    for _ in range(STARTS):
        began, sandbox = time.monotonic(), submit()
        until(lambda it=sandbox: fresh(it).state == "Starting")
        for step in (lambda it: report(it, "running"), delete, lambda it: report(it, "stopped")):
            step(sandbox)
            time.sleep(0.2)
        hints.send_on_commit("scheduling.sweep")
        time.sleep(max(0, began + 1 - time.monotonic()))
    return (cpu_seconds([scheduler]) - before) / STARTS


def add_hopeless(count, scheduler):
    add_sandboxes(count, **HOPELESS)
    hints.send_on_commit("scheduling.sweep")
    until(lambda: not Sandbox.objects.filter(state="Pending", tried_in=None).exists(), 600, 1)
    if connection.vendor == "postgresql":  # As its autovacuum soon would.
        connection.cursor().execute("VACUUM ANALYZE")
    until(lambda: scheduler.cpu_percent(1) < 5)


def first_pages(clients):
    def read(client, path):
        assert client.get(path).status_code == 200, path

    return {
        (whose, path): Spread.of(timed(read, client, path) for _ in range(21)).median
        for whose, client in clients.items()
        for path in LISTS
    }


def client_of(host, project):
    member = caller(project, project, role="member")
    headers = {"Authorization": member.defaults["HTTP_AUTHORIZATION"]}
    cookies = {settings.SESSION_COOKIE_NAME: browser_of(member.user).session.session_key}
    return httpx.Client(base_url=f"http://{host}", headers=headers, cookies=cookies, trust_env=False)


def measure_queue(count):
    """At rest each project has enough sandboxes, running and waiting, to fill its first pages."""
    with control_plane() as plane, plane.scheduler() as process:
        scheduler, (host, _) = psutil.Process(process.pid), plane.start_web()
        clients = {"its own": client_of(host, "default"), "another's": client_of(host, "other")}
        nodes = add_nodes(200)
        for project in ("default", "other"):
            add_sandboxes(5000, nodes, [project])
            add_sandboxes(100, projects=[project], **HOPELESS)
        add_hopeless(0, scheduler)
        cost_of_a_start(scheduler)
        cost, pages = cost_of_a_start(scheduler), first_pages(clients)
        add_hopeless(count - 200, scheduler)  # So that the project may still queue one.
        loaded_cost, loaded_pages = cost_of_a_start(scheduler), first_pages(clients)
    print(f"A start costs the scheduler {1000 * cost:.0f} ms at rest, and then {1000 * loaded_cost:.0f} ms")
    judge("The scheduler's CPU for a start, over that at rest", loaded_cost / cost, at_most=2)
    for (whose, path), seconds in pages.items():
        judge(f"{whose} {path}, over {1000 * seconds:.0f} ms", loaded_pages[whose, path] / seconds, at_most=2)


def measure_deleting(count):
    def seconds(python, source):
        script = DELETING.format(count=count, hopeless=HOPELESS)
        return float(subprocess.check_output([python, "-c", script], cwd=source, text=True).split()[-1])

    with tempfile.TemporaryDirectory() as folder:
        release = Installation(Path(folder))
        today, before = seconds(sys.executable, CHECKOUT), seconds(release.program[0], release.source)
    print(f"Deleting {count} by a label takes {today:.1f} s, and {before:.1f} s with the release")
    judge("The release's time over today's", before / today, at_least=20)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--waiting", type=int, default=50_000)
    parser.add_argument("--deleted", type=int, default=10_000)
    args = parser.parse_args()
    if args.waiting:
        measure_queue(args.waiting)
    if args.deleted:
        measure_deleting(args.deleted)


if __name__ == "__main__":
    main()
