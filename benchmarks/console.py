"""The console with fake nodes: how a page's time depends on the cluster's size, and how sockets take a burst.

Usage: python -m benchmarks.console [--sockets 100] [--changes 1000]
"""

import argparse
import asyncio
import json
import statistics
import sys
import time

import psutil
from websockets.asyncio.client import connect

from benchmarks.control_plane import control_plane  # It sets Django up, so it comes first.

# isort: split
from django.conf import settings
from django.contrib.auth.models import User
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from apps.accounts.actors import CLUSTER
from apps.accounts.models import Membership, Project
from apps.sandboxes.actions.requests import delete_sandbox
from apps.sandboxes.models import Sandbox
from apps.scheduling.passes import Scheduler
from apps.scheduling.view import ClusterView
from benchmarks.figures import judge
from tests.support.crowd import add_crowd
from tests.support.fakes import submit
from tests.support.html import parsed
from tests.support.tenants import Tenant, furnish_cluster, pages

RUNS = 15
WATCHED = ["/", "/nodes/", "/sandboxes/", "/queue/", "/events/"]
ALSO = [
    "/sandboxes/new/",
    "/what-if/",
    "/nodes/fake-5/",
    "/nodes/?group=zone&colour=project",
    "/sandboxes/?sort=name",
]
ALSO += ["/sandboxes/?selector=app%3Dapp-7", "/sandboxes/?q=s19"]


def logged_in(name, project=None):
    user = User.objects.create(username=name, is_superuser=project is None)
    if project:
        Membership.objects.create(user=user, project=project, role="admin")
    (client := Client(headers={"Host": "localhost"})).force_login(user)
    return client


def time_pages(clients, paths):
    found = {}
    for who, client in clients.items():
        for label, path in paths.items():
            with CaptureQueriesContext(connection) as queries:
                if client.get(path).status_code != 200:
                    continue
            count, seconds = len(queries), []
            for _ in range(RUNS):
                began = time.perf_counter()
                client.get(path)
                seconds.append(time.perf_counter() - began)
            found[who, label] = statistics.median(seconds), count
    return found


def compare_sizes(tenant):
    clients = {"operator": logged_in("operator"), "member": logged_in("member", tenant.project)}
    paths = {it.shape: tenant.path(it) for it in pages()} | {it: it for it in ALSO}
    add_crowd(10, 200, ["red", "default"])
    small = time_pages(clients, paths)
    add_crowd(990, 19_800, ["red", "default"])
    large = time_pages(clients, paths)
    print("Median ms and queries with 10 nodes and 200 sandboxes, and with 1,000 and 20,000:")
    for key in sorted(small, key=lambda it: -large[it][0] / small[it][0]):
        (before, few), (after, many) = small[key], large[key]
        print(
            f"{key[0]:9}{key[1]:42}{1000 * before:6.1f}{1000 * after:6.1f}  "
            f"{after / before:4.2f}x  {few:2} {many:2}"
        )
    judge("The worst page's ratio", max(large[it][0] / small[it][0] for it in small), at_most=3)
    judge("The most queries that a page gains", max(large[it][1] - small[it][1] for it in small), at_most=0)


class Viewer:
    def __init__(self, client, url):
        self.client, self.url, self.regions, self.updates = client, url, {}, 0
        self.cookie = f"{settings.SESSION_COOKIE_NAME}={client.session.session_key}"

    async def follow(self, host):
        options = {"origin": f"http://{host}", "additional_headers": {"Cookie": self.cookie}}
        async with connect(
            f"ws://{host}/ws/live/", proxy=None, max_size=None, open_timeout=60, **options
        ) as live:
            await live.send(json.dumps({"url": self.url, "language": "en"}))
            async for message in live:
                if regions := json.loads(message)["regions"]:
                    self.regions |= regions
                    self.updates, self.updated_at = self.updates + 1, time.perf_counter()

    def is_true(self):
        page = parsed(self.client.get(self.url).text)
        return all(
            parsed(self.regions[it["id"]]).text.split() == it.text.split()
            for it in page.select("[data-live]")
        )


def burst(changes):
    for sandbox in Sandbox.objects.filter(state="Running")[: changes // 2]:
        delete_sandbox(CLUSTER, sandbox)
        submit()


async def watch_burst(host, viewers, changes, web):
    following = [asyncio.create_task(it.follow(host)) for it in viewers]
    while not all(it.regions for it in viewers):
        await asyncio.sleep(0.1)
    began, cpu_before = time.perf_counter(), sum(web.cpu_times()[:2])
    await asyncio.to_thread(burst, changes)
    ended = time.perf_counter()
    while time.perf_counter() - max(ended, *(it.updated_at for it in viewers)) < 5:
        await asyncio.sleep(0.1)
    settled, cpu = max(it.updated_at for it in viewers), sum(web.cpu_times()[:2]) - cpu_before
    assert not any(it.done() for it in following)
    for task in following:
        task.cancel()
    updates = [it.updates - 1 for it in viewers]
    print(
        f"{changes} changes in {ended - began:.1f} s became {statistics.mean(updates):.1f} updates a socket "
        f"(at most {max(updates)}). The last came {settled - ended:.1f} s after the last change. "
        f"The web process used {cpu / (time.perf_counter() - began):.2f} of a core."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sockets", type=int, default=100)
    parser.add_argument("--changes", type=int, default=1000)
    args = parser.parse_args()
    with control_plane() as plane:
        furnish_cluster()
        scheduler = Scheduler(ClusterView())
        tenant = Tenant("red", lambda: all(iter(scheduler.run_pass, False)))
        compare_sizes(tenant)
        projects = [None, *Project.objects.all()]
        viewers = [
            Viewer(logged_in(f"viewer-{it}", projects[it % 3]), WATCHED[it % 5]) for it in range(args.sockets)
        ]
        host, web = plane.start_web()
        asyncio.run(watch_burst(host, viewers, args.changes, psutil.Process(web.pid)))
        true = sum(it.is_true() for it in viewers)
        print(f"{true} of {len(viewers)} sockets show what a fresh page shows.")
        sys.exit(true < len(viewers))


if __name__ == "__main__":
    main()
