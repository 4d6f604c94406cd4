"""The example of preemption, on a cluster of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cluster import CHECKOUT, Cluster

TOUR = CHECKOUT / "examples/preemption"


@pytest.mark.long
def test_the_batch_survives_an_agent_and_a_drain(tmp_path):
    def tour():
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        command = ["bash", "-c", '. "$CUBEWEB_HOME/env" && exec "$@"', "-", TOUR / "run", tmp_path / "out"]
        variables = cluster.env | {"PATH": path, "NO_PROXY": "127.0.0.1"}
        return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=2400)

    with Cluster(tmp_path / "home", "--nodes=3", "--node-memory=2Gi") as cluster:
        cluster.set_pool(2, 8)  # As a user has it.
        cluster.call("POST", "projects/", {"name": "agents"})
        assert "project/agents\nThis example fills the cluster" in tour().stderr
        cluster.call("DELETE", "projects/agents/")

        result = tour()
        assert result.returncode == 0, result.stdout + result.stderr
        assert len(re.findall(r"Pending +Unschedulable", result.stdout)) == 2
        assert len(re.findall(r"Preempted on node-[12] for a sandbox of another project", result.stdout)) == 4
        assert re.search(r"north +853\nsouth +801\n", result.stdout)
        assert (tmp_path / "out/chart.png").read_bytes().startswith(b"\x89PNG")
        assert re.search(r"shard-\d+ is pausing on node-1\n.*node/node-1 drained", result.stdout, re.DOTALL)
        assert "20 shards each computed 120 steps, and none twice" in result.stdout
        assert cluster.said("get", "po,pc,ns", "-A", "-o", "name").split() == [
            "project/cubeweb-system",
            "project/default",
        ]
        assert not any(it["taints"] or it["cordoned"] for it in cluster.call("GET", "nodes/")["results"])


@pytest.mark.parametrize(
    ("final", "says"),
    [("1 3 4\n1 3 4\n2 6 8\n", "repeated or skipped"), ("1 2 4\n2 6 8\n", "started over")],
)
def test_work_that_was_done_twice_would_be_noticed(tmp_path, final, says):
    for name, log in (("early", "1 3 4\n"), ("final", final)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "shard").write_text(log)
    command = [sys.executable, TOUR / "verify.py", tmp_path / "early", tmp_path / "final"]
    assert says in subprocess.run(command, capture_output=True, text=True).stderr
