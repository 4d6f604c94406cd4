"""Sandboxes that answer with their names, and callers of those."""

from pathlib import Path

PEER = ["python3", "-c", (Path(__file__).parents[1] / "vm/peer.py").read_text()]
SERVING = {
    "command": [*PEER, "serve"],
    "probes": {"readiness": {"tcpSocket": {"port": 7000}, "periodSeconds": 2, "timeoutSeconds": 30}},
}


def on(node):
    return {"node_selector": {"kubernetes.io/hostname": node}}


def serving(cluster, name, **fields):
    return cluster.reaches(cluster.submit(name=name, **SERVING, **fields), "Running", ready=True)


def answers(cluster, caller, *targets):
    result = cluster.execute(caller, *PEER, "try", *targets, timeout=170)
    assert result["exit_code"] == 0, result
    return result["stdout"].split()
