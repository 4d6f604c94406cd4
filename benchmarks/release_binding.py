"""Today's binding rate beside the last release's, on PostgreSQL with fake nodes.

Usage: python -m benchmarks.release_binding [--size 1000x5000] [--runs 3]

Each runs its own `benchmarks.binding`, without the peer, and they take turns.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.figures import judge
from tests.support.cluster import CHECKOUT
from tests.support.release import Installation

ONE_RUN = """
from benchmarks.binding import control_plane, our_rate
with control_plane() as plane:
    print(our_rate(plane, {}, {}, False))
"""


def rate(python, source, size):
    printed = subprocess.check_output([python, "-c", ONE_RUN.format(*size)], cwd=source, text=True)
    return float(printed.split()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", default="1000x5000", help="nodes, and sandboxes")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    size = [int(it) for it in args.size.split("x")]
    with tempfile.TemporaryDirectory() as folder:
        release = Installation(Path(folder))
        versions = {"release": (release.program[0], release.source), "today": (sys.executable, CHECKOUT)}
        turns = [{name: rate(*it, size) for name, it in versions.items()} for _ in range(args.runs)]
    rates = {name: [round(it[name]) for it in turns] for name in versions}
    print(f"Bindings a second: {rates}")
    today, before = (statistics.median(rates[it]) for it in ("today", "release"))
    judge("Today's rate over the release's", today / before, at_least=0.9)


if __name__ == "__main__":
    main()
