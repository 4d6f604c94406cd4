"""The live scheduler on SQLite with fake nodes: how a pass's cost depends on what is already placed.

Usage: python -m benchmarks.live_queue [--nodes 5000] [--placed 15000 150000] [--pending 2000]

Bindings, events, decisions, live updates and the nodes' messages are all written, to a real Redis.
"""

import argparse
import time

from benchmarks.control_plane import control_plane  # It sets Django up, so it comes first.

# isort: split
from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.sandboxes.models import Sandbox
from apps.scheduling.passes import Scheduler
from apps.scheduling.view import ClusterView
from tests.support.crowd import add_nodes, add_sandboxes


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
    with control_plane():
        nodes, seconds = add_nodes(args.nodes), []
        for placed in args.placed:
            add_sandboxes(placed - Sandbox.objects.count(), nodes)
            seconds.append(measure(args.pending))
    print(
        f"With the most placed, binding takes {seconds[-1] / seconds[0]:.2f} times as long as with the fewest"
    )


if __name__ == "__main__":
    main()
