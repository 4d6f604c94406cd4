"""The live scheduler on SQLite with fake nodes: how a pass's cost depends on what is already placed.

Usage: python -m benchmarks.live_queue [--nodes 5000] [--placed 15000 150000] [--pending 2000]

Bindings, events, decisions, live updates and the nodes' messages are all written, to a real Redis.
"""

import argparse
import os
import subprocess
import time

import django

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()

from django.conf import settings  # noqa: E402
from django.core.management import call_command  # noqa: E402
from django.db import connection  # noqa: E402
from django.test.utils import CaptureQueriesContext  # noqa: E402

from apps.accounts.models import Project  # noqa: E402
from apps.nodes.models import Node  # noqa: E402
from apps.sandboxes.models import Sandbox, Template  # noqa: E402
from apps.scheduling.passes import Scheduler  # noqa: E402
from apps.scheduling.view import ClusterView  # noqa: E402
from cubeweb.local import services  # noqa: E402
from tests.support.fakes import registration  # noqa: E402


def add_nodes(count: int) -> list[Node]:
    facts = registration("fake", cpu=64, memory="256Gi").model_dump(exclude={"protocol"})
    rows = (
        Node(name=f"fake-{number}", token_digest=str(number), ready=True, **facts) for number in range(count)
    )
    return Node.objects.bulk_create(rows)


def add_sandboxes(count: int, nodes: list[Node] | None = None) -> None:
    """Running on these nodes in turn, or pending."""
    base = Template.objects.get(name="base")
    common = {"project": Project.objects.get(), "template": base, "template_version": base.current}
    first = Sandbox.objects.count()
    rows = (
        Sandbox(
            name=f"s{number}",
            requests={"cpu": 100 * (1 + number % 7), "memory": (128 << 20) * (1 + number % 3)},
            limits=common["template"].limits,
            **common | ({"state": "Running", "node": nodes[number % len(nodes)]} if nodes else {}),
        )
        for number in range(first, first + count)
    )
    Sandbox.objects.bulk_create(rows, batch_size=2000)


def measure(pending: int) -> float:
    placed, view = Sandbox.objects.count(), ClusterView()
    scheduler = Scheduler(view)
    began = time.perf_counter()
    view.refresh()
    loading = time.perf_counter() - began
    add_sandboxes(1)
    scheduler.run_pass()  # The first decision fills the engine's caches.

    add_sandboxes(pending)
    with CaptureQueriesContext(connection) as queries:
        began = time.perf_counter()
        while scheduler.run_pass():
            pass
        seconds = time.perf_counter() - began
    assert not Sandbox.objects.filter(state="Pending").exists()
    began = time.perf_counter()
    scheduler.run_pass()
    idle = time.perf_counter() - began
    print(
        f"{placed:>7} placed: loaded in {loading:.1f} s; {pending} bound at {pending / seconds:.0f}/s "
        f"in {len(queries)} queries; an idle pass takes {1000 * idle:.0f} ms"
    )
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--placed", type=int, nargs="+", default=[15_000, 150_000])
    parser.add_argument("--pending", type=int, default=2000)
    args = parser.parse_args()
    with subprocess.Popen(
        services.broker(settings.SOCKETS_FOLDER).command() or [], stdout=subprocess.DEVNULL
    ) as broker:
        try:
            call_command("migrate", verbosity=0)
            nodes, seconds = add_nodes(args.nodes), []
            for placed in args.placed:
                add_sandboxes(placed - Sandbox.objects.count(), nodes)
                seconds.append(measure(args.pending))
        finally:
            broker.terminate()
    print(
        f"With the most placed, binding takes {seconds[-1] / seconds[0]:.2f} times as long as with the fewest"
    )


if __name__ == "__main__":
    main()
