"""What the cache of steps saves: the time of a rebuild, and the room that templates on one base take.

Usage: python -m benchmarks.builds [--templates 20]
"""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.figures import judge, timed
from tests.support import images, mirror
from tests.support.cluster import Cluster

SLOW_STEPS = """FROM debian:12
RUN python3 -m venv /opt/venv
RUN python3 -m compileall -qf /usr/lib/python3.11/email /usr/lib/python3.11/asyncio
RUN tar -C /usr/lib -czf /opt/library.tar.gz python3.11
COPY data /opt/data
"""
ONE_MORE_FILE = "FROM debian:12\nCOPY data /opt/data\n"


def size_of(folder):
    return sum(it.stat().st_size for it in folder.rglob("*") if it.is_file() and not it.is_symlink())


def build(cluster, name, folder, dockerfile):
    (folder / "Dockerfile").write_text(dockerfile)
    (folder / "data").write_bytes(os.urandom(1 << 20))
    return timed(lambda: cluster.said("build", name, "-f", folder, timeout=3600))


def measure_storage(cluster, folder, count):
    """Each template is run once, so that the node fetches it."""
    places = {
        "the store": cluster.home / "control/states",
        "a node's image cache": cluster.home / "nodes/node-1/images",
    }
    before, used = {name: size_of(it) for name, it in places.items()}, []
    for number in range(count):
        build(cluster, f"environment-{number}", folder, ONE_MORE_FILE)
        cluster.delete(cluster.create(template=f"environment-{number}"))
        used.append({name: size_of(it) - before[name] for name, it in places.items()})
    for name in places:
        print(
            f"In {name}: {used[0][name] >> 20} MiB for one template, {used[-1][name] >> 20} MiB for {count}"
        )
        judge(f"{count} templates over one, in {name}", used[-1][name] / used[0][name], at_most=1.5)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--templates", type=int, default=20)
    count = parser.parse_args().templates
    with tempfile.TemporaryDirectory() as scratch, images.Registry(Path(scratch), is_open=True) as registry:
        (folder := Path(scratch, "context")).mkdir()
        mirror.push(registry, Path(scratch), [mirror.built_in_layer("base")], "library/debian:12")
        with Cluster(Path(scratch, "home"), CUBEWEB_DEFAULT_REGISTRY=registry.host) as cluster:
            cluster.end_pool()
            measure_storage(cluster, folder, count)
            first, again = (build(cluster, "slow", folder, SLOW_STEPS) for _ in range(2))
            print(f"With its image pulled, a first build takes {first:.1f} s, and a rebuild {again:.1f} s")
            judge("a rebuild over a first build", again / first, at_most=0.2)


if __name__ == "__main__":
    main()
