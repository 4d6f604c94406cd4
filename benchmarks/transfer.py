"""1 GiB into a sandbox and out again, and a command that prints without end to a caller who does not read.

Through the E2B SDK, on a real cluster. It fails if a byte differs, or if the web process or the node's worker
grows by more than a tenth of what passed.
"""

import hashlib
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import psutil
from e2b import Sandbox

from cubeweb import env_file
from cubeweb.home import Home
from tests.support.cluster import Cluster

MIB = 1 << 20
SIZE = 1024 * MIB
MOST_GROWTH = 100_000_000
FLOOD_SECONDS = 30


def measure(processes: list[psutil.Process], work: Callable[[], object]) -> tuple[float, list[int]]:
    """The seconds that it took, and how far each process's memory rose above where it began."""
    before = [it.memory_info().rss for it in processes]
    peaks, began = list(before), time.monotonic()
    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(work)
        while wait([working], 0.05).not_done:
            peaks = [max(peak, it.memory_info().rss) for peak, it in zip(peaks, processes, strict=True)]
    working.result()
    return time.monotonic() - began, [peak - start for peak, start in zip(peaks, before, strict=True)]


def main() -> int:
    sent, received = hashlib.sha256(), hashlib.sha256()

    def chunks() -> Iterator[bytes]:
        for _ in range(SIZE // MIB):
            sent.update(chunk := os.urandom(MIB))
            yield chunk

    def download() -> None:
        for chunk in sandbox.files.read("large", format="stream"):
            received.update(chunk)

    def flood() -> None:
        handle = sandbox.commands.run("yes", background=True, timeout=0)
        time.sleep(FLOOD_SECONDS)
        handle.kill()

    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder, "home")) as cluster:
        os.environ |= {
            name: it for name, it in env_file.read(Home(cluster.home)).items() if name.startswith("E2B_")
        }
        with Sandbox.create(timeout=3600) as sandbox:
            processes, worst = [*cluster.processes("cubeweb.serve"), cluster.worker("node-1")], 0
            steps = {"In": lambda: sandbox.files.write("large", chunks()), "Out": download, "Flood": flood}
            for name, work in steps.items():
                seconds, growth = measure(processes, work)
                web, node, worst = *(it / 1e6 for it in growth), max(worst, *growth)
                print(f"{name:6}{seconds:6.1f} s   web +{web:.1f} MB   node +{node:.1f} MB")
    print("The hashes agree." if (agree := sent.digest() == received.digest()) else "The hashes differ.")
    return int(not agree or worst > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
