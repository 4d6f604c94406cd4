"""Agents' sessions on a node that has room for a third of them, with sleeping and without.

Usage: python -m benchmarks.sessions [--sessions 24] [--room 8] [--turns 5] [--work 2] [--thought 20]

A turn is a command that takes `work` seconds, and then `thought` seconds with no call. The command sleeps,
since the cores of a small machine would otherwise be what is measured. A create that the SDK gives up on is
made again, as an agent's harness would. Any other error ends the benchmark.
"""

import argparse
import asyncio
import tempfile
import time
from pathlib import Path

from e2b import AsyncSandbox
from e2b.exceptions import ServiceBusyException

from benchmarks.figures import Spread, judge, use_sdk
from tests.support.cluster import Cluster

IDLE_AFTER = "1s"


async def session(args, delays, refusals):
    while True:
        try:
            sandbox = await AsyncSandbox.create(timeout=3600)
            break
        except ServiceBusyException as error:
            refusals.append(error)
    for turn in range(1, args.turns + 1):
        began = time.monotonic()
        result = await sandbox.commands.run(
            f"sleep {args.work}; echo >> /dev/shm/turns; wc -l < /dev/shm/turns"
        )
        delays.append(time.monotonic() - began - args.work)
        assert int(result.stdout) == turn
        await asyncio.sleep(args.thought)
    await sandbox.kill()


async def measure(args, title):
    delays, refusals, began = [], [], time.monotonic()
    await asyncio.gather(*(session(args, delays, refusals) for _ in range(args.sessions)))
    seconds = time.monotonic() - began
    print(f"{title}: {seconds:.0f} s. A command takes {Spread.of(delays)} beyond its work", end="")
    print(f", and {len(refusals)} creates were made again", flush=True)
    return seconds


async def compare(args, cluster):
    cluster.said("defaults", f"--idle-after={IDLE_AFTER}")
    sleeping = await measure(args, "With sleeping")
    cluster.said("defaults", "--idle-after=never")
    judge("The time with sleeping, over that without", sleeping / await measure(args, "Without"), at_most=0.5)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"sessions": 24, "room": 8, "turns": 5, "work": 2, "thought": 20}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder, "home")) as cluster:
        cluster.call("PATCH", "nodes/node-1/", {"allocatable_cap": {"pods": args.room}})
        use_sdk(cluster)
        asyncio.run(compare(args, cluster))


if __name__ == "__main__":
    main()
