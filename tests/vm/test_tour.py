"""The README's tour, on a cluster of its own."""

import hmac
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cluster import CHECKOUT, Cluster

TOUR = CHECKOUT / "examples/tour"


@pytest.mark.long
def test_a_job_gives_room_back_and_outlasts_a_restart(tmp_path):
    with Cluster(tmp_path / "home", "--nodes=2", "--node-memory=2Gi") as cluster:
        cluster.set_pool(2, 8)  # As a user has it.
        before = {it.pid for it in cluster.processes("celery")}
        command = ["bash", "-c", '. "$CUBEWEB_HOME/env" && exec "$@"', "-", TOUR / "run", tmp_path / "out"]
        variables = cluster.env | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        result = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=1800)
        print(result.stdout, result.stderr)
        assert result.returncode == 0, result.stdout + result.stderr
        assert re.search(r"memory +2Gi +3Gi +1Gi\n", result.stdout)
        assert "research is over its share by 1Gi of memory" in result.stdout
        assert result.stdout.count("It had borrowed its room") == 4
        assert re.search(r"sweep +Complete +30/30 +0 +0 ", result.stdout)
        assert "All 30 outputs are there, and no step was computed twice" in result.stdout
        assert len(set(re.findall(r"^\[\S+", (tmp_path / "out/early.log").read_text(), re.MULTILINE))) >= 12
        assert before
        assert not before & {it.pid for it in cluster.processes("celery")}
        assert cluster.said("get", "po,ns", "-A", "-o", "name").split() == ["project/default"]


@pytest.mark.parametrize(
    ("steps", "key", "says"),
    [
        ("1 3 4\n1 3 4\n", b"k", "repeated or skipped"),
        ("1 2 4\n", b"k", "a step twice"),
        ("1 3 4\n", b"x", "not signed"),
    ],
)
def test_work_that_was_done_twice_would_be_noticed(tmp_path, steps, key, says):
    (tmp_path / "results/0/out").mkdir(parents=True)
    signature = hmac.new(key, steps.encode(), "sha256").hexdigest()
    files = {"key": "k", "early.log": "[sweep-0-abcde] 1 3 4\n", "results/0/out/steps": steps}
    for name, text in (files | {"results/0/out/signature": signature}).items():
        (tmp_path / name).write_text(text)
    command = [sys.executable, TOUR / "verify.py", tmp_path, "1"]
    assert says in subprocess.run(command, capture_output=True, text=True).stderr
