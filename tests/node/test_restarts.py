from cubenode import layout
from cubenode.sandboxes import restarts
from cubenode.sandboxes.restarts import Carryover, Pruner


def test_empty_dirs_wait_a_while_for_their_sandbox_and_logs_go_with_it(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "RESTARTS", tmp_path)
    for name in ("starting", "failed", "evicted", "deleted"):
        Carryover(name).keep_log(b"log")
        if name != "deleted":
            (tmp_path / name / "empty-dirs").touch()

    def left():
        Pruner().prune(assigned={"starting", "failed"}, running={"starting"})
        return {it.name: Carryover(it.name).has_empty_dirs for it in tmp_path.iterdir()}

    assert left() == {"starting": True, "failed": True, "evicted": True}
    monkeypatch.setattr(restarts, "UNUSED_SECONDS", -1)
    assert left() == {"starting": True, "failed": False}
