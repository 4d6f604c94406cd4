"""Idle sandboxes give up their room, and any use brings them back."""

from e2b import Sandbox

from tests.support.cluster import Cluster
from tests.support.waiting import until
from tests.vm.counter import Counter

ALONE = {"requests": {"disk": "101Gi"}, "node_name": "node-1"}


def asleep(cluster, sandbox):
    return cluster.reaches(sandbox, "Paused", reason="Idle")


def test_any_use_wakes_it(cluster, sdk):
    box = Sandbox.create(
        metadata={"cubeweb/idle-after": "1s", "cubeweb/on-idle": "Pause", "cubeweb/labels": "app=dozer"}
    )
    sandbox = {"id": box.sandbox_id}
    box.commands.run(
        "echo served > index.html; nohup python3 -m http.server > /dev/null 2>&1 &"
        "until curl -s localhost:8000; do sleep 0.2; done"
    )
    generation = asleep(cluster, sandbox)["generation"]
    assert (box.is_running(), box.get_info().state) == (True, "running")
    assert cluster.get(sandbox)["generation"] == generation
    caller = cluster.create()
    cluster.call(
        "POST", "services/", {"name": "dozer", "selector": {"app": "dozer"}, "ports": [{"port": 8000}]}
    )
    for use in (
        lambda: box.commands.run("cat index.html").stdout,
        lambda: cluster.said("exec", box.sandbox_id, "--", "cat", "index.html"),
        lambda: cluster.api.get(f"sandboxes/{box.sandbox_id}/files/", params={"path": "index.html"}).text,
        lambda: cluster.visit(f"sandboxes/{box.sandbox_id}", 8000).text,
        lambda: cluster.shell(caller, "curl -sS dozer:8000"),
    ):
        asleep(cluster, sandbox)
        assert use().strip() == "served"
    cluster.call("DELETE", "services/dozer/")


def test_an_idle_sandbox_yields_to_anyone_and_a_busy_one_to_nobody(cluster):
    cluster.api.post(
        "priority-classes/", json={"name": "sleep-lowly", "value": -5, "preemption_policy": "Never"}
    )
    first = cluster.create(**ALONE, idle_after=1)
    with cluster.spawn_cli(
        "exec", "-i", first["name"], "--", "sh", "-c", "echo up; cat > /dev/shm/said"
    ) as busy:
        assert busy.stdout.readline() == b"up\n"
        cluster.reaches(first, "Running", idle_since=None)
        second = cluster.submit(**ALONE, idle_after="1s", priority_class="sleep-lowly")
        # This one has been unused for as long, and shows that the first has had the time to become idle.
        witness = cluster.create(idle_after=2)
        until(lambda: cluster.get(witness)["idle_since"])
        assert (cluster.get(first)["idle_since"], cluster.get(second)["state"]) == (None, "Pending")
        busy.communicate(b"remembered")
    cluster.reaches(second, "Running")
    assert "gave its room on node-1" in asleep(cluster, first)["message"]
    until(lambda: cluster.get(second)["idle_since"])
    assert cluster.shell(first, "cat /dev/shm/said") == "remembered"
    asleep(cluster, second)


def test_work_in_the_background_keeps_it_awake(cluster):
    sandbox = cluster.create(idle_after=1, on_idle="Pause")
    cluster.shell(
        sandbox, "setsid bash -c 'while ((SECONDS < 5)); do :; done; touch finished' &> /dev/null &"
    )
    asleep(cluster, sandbox)
    assert cluster.api.get(f"sandboxes/{sandbox['id']}/stat/", params={"path": "finished"}).is_success


def test_it_resumes_from_its_checkpoint_when_its_node_hangs_and_never_runs_twice(tmp_path):
    timing = {"CUBEWEB_HEARTBEAT_SECONDS": 1, "CUBEWEB_NODE_GRACE_SECONDS": 8}
    with Cluster(tmp_path / "home", "--nodes=2", **timing) as cluster:
        impatient = [
            {
                "key": "node.kubernetes.io/unreachable",
                "operator": "Exists",
                "effect": "NoExecute",
                "tolerationSeconds": 0,
            }
        ]
        counter = Counter(cluster, checkpoint_every=2, tolerations=impatient)
        sandbox = counter.sandbox
        with cluster.spawn_cli("exec", "-i", sandbox["name"], "--", "cat") as caller:
            seen = set()
            until(lambda: seen.add(cluster.get(sandbox)["checkpointed_at"]) or len(seen - {None}) > 2)
            assert caller.communicate(b"still attached") == (b"still attached", b"")
        cluster.shell(sandbox, "setsid bash -c 'while :; do :; done' &> /dev/null &")
        worker, old = cluster.worker(sandbox["node"]), cluster.qemu(sandbox)
        worker.suspend()
        try:
            until(lambda: cluster.get(sandbox)["generation"] == 2)
            assert old.cpu_percent(1) < 10
            counter.assert_it_carries_on(generation=2)
        finally:
            worker.resume()
        (event,) = [it for it in cluster.events(sandbox) if it["reason"] == "FromCheckpoint"]
        assert "of work is lost" in event["message"]
        until(lambda: not old.is_running())
        counter.assert_it_carries_on(generation=2)
        cluster.delete(sandbox)
