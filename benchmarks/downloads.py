"""A guest's download through a service and through a network rule, beside its plain download from a host.

Every host is a network namespace of this machine.

Usage: python -m benchmarks.downloads [--mebibytes 200] [--runs 5]
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks.figures import judge
from tests.support.cluster import Cluster
from tests.support.internet import World
from tests.support.peers import on

SERVER = """
import socket, sys
listener, block = socket.create_server(("", 8000)), bytes(1 << 20)
while True:
    with listener.accept()[0] as own:
        if own.recv(9999):
            own.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\n")
            for _ in range(int(sys.argv[1])):
                own.sendall(block)
"""


def prepare(cluster, size):
    cluster.end_pool()
    cluster.call("POST", "secrets/", {"name": "api", "values": {"key": "any"}})
    for name, node in (("near", "node-1"), ("far", "node-2")):
        cluster.said("create", "service", "clusterip", name, "--tcp=80:8000")
        command, probes = (
            ["python3", "-c", SERVER, str(size)],
            {"readiness": {"tcpSocket": {"port": 8000}, "periodSeconds": 600}},
        )
        server = cluster.submit(labels={"app": name}, command=command, probes=probes, **on(node))
        cluster.reaches(server, "Running", ready=True)
    rules = [{"host": "public.test", "headers": {"Authorization": "${secret:api}"}}]
    return cluster.create(**on("node-1")), cluster.create(network={"rules": rules}, **on("node-1"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mebibytes", type=int, default=200)
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        World(Path(folder)) as world,
        Cluster(Path(folder, "home"), "--nodes=2", "--node-memory=4Gi", inside=world.as_user) as cluster,
    ):
        plain, ruled = prepare(cluster, args.mebibytes)
        large = f"/large?{args.mebibytes}"
        cases = {
            "HTTP from a host": (plain, f"http://public.test:8080{large}"),
            "a service on its node": (plain, "http://near/"),
            "a service on another node": (plain, "http://far/"),
            "HTTPS from a host": (plain, f"--insecure https://public.test{large}"),
            "HTTPS through a rule": (ruled, f"https://public.test{large}"),
        }
        speeds = {name: [] for name in cases}
        for _ in range(args.runs):
            for name, (sandbox, target) in cases.items():
                said = cluster.shell(
                    sandbox, f"curl -sf -o /dev/null -w '%{{size_download}} %{{speed_download}}' {target}"
                )
                size, speed = map(float, said.split())
                assert size == args.mebibytes << 20
                speeds[name].append(speed / 2**20)
    medians = {name: statistics.median(it) for name, it in speeds.items()}
    for name, speed in medians.items():
        print(f"{name}: {speed:.1f} MiB/s")
    for name in ("a service on its node", "a service on another node"):
        judge(f"{name}, over HTTP from a host", medians[name] / medians["HTTP from a host"], at_least=0.5)
    judge(
        "a rule, over HTTPS from a host",
        medians["HTTPS through a rule"] / medians["HTTPS from a host"],
        at_least=0.5,
    )


if __name__ == "__main__":
    main()
