"""Any process of a cluster may die."""

import httpx
import pytest
import redis

from tests.support.waiting import until

CHILDREN = {
    "web": ["cubeweb.serve"],
    "scheduler": ["celery --quiet worker --pool=solo"],
    "builder": ["celery --quiet worker --queues=builds"],
    "clock": ["celery --quiet beat"],
    "redis": ["redis-server"],
}


def answers(cluster, sandbox):
    try:
        return cluster.api.post(f"sandboxes/{sandbox['id']}/exec/", json={"command": ["true"]}).is_success
    except httpx.TransportError:
        return False


@pytest.mark.parametrize("name", CHILDREN)
def test_a_child_that_dies_is_restarted_and_nothing_is_lost(cluster, name):
    survivor = cluster.create()
    (victim,) = cluster.processes(*CHILDREN[name])
    victim.kill()
    until(lambda: [it for it in cluster.processes(*CHILDREN[name]) if it != victim])
    until(lambda: answers(cluster, survivor))
    assert f"up        | {name} ended with status -9" in cluster.log
    newcomer = cluster.create()
    cluster.call("POST", f"sandboxes/{newcomer['id']}/extend/", {"lifetime": 0.1})
    until(lambda: cluster.api.get(f"sandboxes/{newcomer['id']}/").status_code == 404)


def test_a_message_that_is_lost_is_made_up_for(cluster):
    (scheduler,) = cluster.processes(*CHILDREN["scheduler"])
    paused = [scheduler, cluster.worker("node-1"), *cluster.processes(*CHILDREN["builder"])]
    with redis.Redis(unix_socket_path=str(cluster.sockets / "redis.sock")) as queues:
        for process in paused:
            process.suspend()
        try:
            # Redis would hand the first message straight to a consumer that still waits for one.
            until(lambda: queues.info("clients")["blocked_clients"] <= 1)
            sandbox = cluster.submit(node_name="node-1")
            queues.flushall()
            scheduler.resume()
            cluster.reaches(sandbox, "Starting")
            paused.pop(1).kill()  # The worker, with its nudge unread.
        finally:
            for process in paused:
                process.resume()
    cluster.reaches(sandbox, "Running")


def test_a_restarted_worker_adopts_its_vms(cluster):
    script = "mkfifo go; echo before; cat go; echo after"
    job, idle = (
        cluster.create(node_name="node-1", command=["sh", "-c", script]),
        cluster.create(node_name="node-1"),
    )
    cluster.shell(idle, "echo kept > /dev/shm/note")
    until(lambda: cluster.api.get(f"sandboxes/{job['id']}/logs/").text)
    qemu, worker = cluster.qemu(idle), cluster.worker("node-1")
    worker.kill()
    until(lambda: not worker.is_running())
    until(lambda: answers(cluster, idle) and answers(cluster, job))
    assert (cluster.qemu(idle), cluster.shell(idle, "cat /dev/shm/note")) == (qemu, "kept")
    assert cluster.create(node_name="node-1")["address"] not in (job["address"], idle["address"])
    cluster.api.post(f"sandboxes/{job['id']}/exec/", json={"command": ["sh", "-c", ": > go"]})
    cluster.reaches(job, "Succeeded")
    assert cluster.api.get(f"sandboxes/{job['id']}/logs/").text == "before\nafter\n"


def test_a_silent_node_is_not_ready_and_takes_no_work_until_it_returns(cluster):
    worker = cluster.worker("node-2")
    worker.suspend()
    try:
        until(lambda: cluster.call("GET", "nodes/node-2/")["state"] == "NotReady", interval=0.5)
        waiting = cluster.reaches(cluster.submit(node_name="node-2"), "Pending", reason="Unschedulable")
        assert "node(s) were not ready" in waiting["message"]
    finally:
        worker.resume()
    cluster.reaches(waiting, "Running")


def test_a_node_that_is_killed_takes_its_vms_along_and_comes_back(cluster):
    sandbox = cluster.create(node_name="node-2")
    qemu = cluster.qemu(sandbox)
    cluster.enclosure("node-2").kill()
    cluster.reaches(sandbox, "Failed", reason="NodeRestarted")
    assert not qemu.is_running()
    cluster.create(node_name="node-2")
    until(lambda: "uplink" in cluster.network_table("node-2", "route"))


def test_a_node_back_from_a_long_silence_stops_what_was_given_up(cluster):
    impatient = {
        "key": "node.kubernetes.io/unreachable",
        "operator": "Exists",
        "effect": "NoExecute",
        "tolerationSeconds": 1,
    }
    lost, patient = (cluster.create(node_name="node-2", tolerations=it) for it in ([impatient], []))
    worker = cluster.worker("node-2")
    worker.suspend()
    try:
        cluster.reaches(lost, "Failed", reason="NodeLost")
        assert cluster.qemus(lost)
    finally:
        worker.resume()
    until(lambda: not cluster.qemus(lost))
    assert cluster.shell(patient, "echo kept") == "kept"
    until(lambda: cluster.call("GET", "nodes/node-2/")["taints"] == [])


def test_a_preemption_carries_on_when_the_web_process_dies_in_its_upload(cluster):
    cluster.api.post("priority-classes/", json={"name": "urgent", "value": 10})
    size = {"requests": {"disk": "101Gi"}, "node_name": "node-1"}
    victim = cluster.create(**size)
    written = cluster.shell(victim, "head -c 100M /dev/urandom | tee /dev/shm/data | md5sum")
    (web,) = cluster.processes(*CHILDREN["web"])
    preemptor = cluster.submit(**size, priority_class="urgent")
    until(lambda: list(cluster.home.glob(f"control/uploads/partial/{victim['id']}-*")), interval=0.002)
    web.kill()
    until(lambda: not web.is_running())
    cluster.delete(cluster.reaches(preemptor, "Running"))
    cluster.reaches(victim, "Running", generation=2)
    assert "PauseFailed" not in [it["reason"] for it in cluster.events(victim)]
    assert cluster.shell(victim, "md5sum < /dev/shm/data") == written
