"""The scheduler as a Celery task, with real nodes."""


def test_a_sandbox_waits_with_a_reason_and_starts_when_room_appears(cluster):
    wish = {"requests": {"cpu": 1}, "node_selector": {"kubernetes.io/hostname": "node-1"}}
    first, _ = cluster.create(**wish), cluster.create(**wish)
    waiting = cluster.reaches(cluster.submit(**wish), "Pending", reason="Unschedulable")
    assert "1 Insufficient cpu, 1 node(s) didn't match Pod's node affinity/selector" in waiting["message"]
    cluster.delete(first)
    cluster.reaches(waiting, "Running", node="node-1")


def test_taints_and_cordons_from_the_command_line(cluster):
    try:
        assert (
            cluster.cli("taint", "nodes", "node-1", "gpu=true:NoSchedule").stdout == b"node/node-1 tainted\n"
        )
        cluster.cli("cordon", "node-2")
        preview = cluster.cli("run", "base", "--dry-run").stdout.decode()
        assert "tolerate gpu=true:NoSchedule and node-1 fits" in preview
        waiting = cluster.reaches(cluster.submit(), "Pending", reason="Unschedulable")
        cluster.cli(
            "run", "tolerant", "--image=base", "--toleration=gpu=true:NoSchedule", "--wait", check=True
        )
        assert cluster.call("GET", "sandboxes/tolerant/")["node"] == "node-1"
    finally:
        cluster.cli("uncordon", "node-2", check=True)
        running = cluster.reaches(waiting, "Running")
        cluster.cli("taint", "nodes", "node-1", "gpu-", check=True)
    assert running["node"] == "node-2"


def test_a_higher_priority_takes_a_full_node(cluster):
    cluster.call("POST", "priority-classes/", {"name": "urgent", "value": 1000})
    wish = {"requests": {"cpu": 1}, "node_name": "node-2"}
    older, younger = cluster.create(**wish), cluster.create(**wish)
    urgent = cluster.create(**wish, priority_class="urgent")
    cluster.reaches(younger, "Pending")
    assert not cluster.qemus(younger)
    assert cluster.shell(older, "echo untouched") == "untouched"
    decisions = cluster.call("GET", f"sandboxes/{urgent['id']}/decisions/")["results"]
    assert [it["key"] for it in decisions[0]["explanation"]["victims"]] == [younger["id"]]
    assert decisions[-1]["outcome"] == "placed"


def test_an_outside_schedulers_binding_starts_a_vm(cluster):
    sandbox = cluster.reaches(cluster.submit(scheduler_name="theirs"), "Pending", reason="OutsideScheduler")
    cluster.call("POST", f"sandboxes/{sandbox['id']}/binding/", {"node": "node-2"})
    cluster.reaches(sandbox, "Running", node="node-2")
