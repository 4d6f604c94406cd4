"""Jobs, outputs and gangs, through the command line."""

import hashlib
import os

import pytest

from cubespec.quantity import parse_bytes
from tests.support.waiting import until

GRADE = """
mkdir -p /tmp/work/out/deep; cd /tmp/work
echo "$Task_ID: $prompt" | tee out/deep/answer; echo "$HOSTNAME" >name; ln -s deep/answer out/link
test "$Task_ID" != b || test -e /etc/allowed/yes || exit 3
"""


def until_only_the_store_has_them(cluster):
    assert any(cluster.home.glob("nodes/*/sandboxes"))
    until(lambda: not any(cluster.home.glob("nodes/*/sandboxes/*")))


def files_in(folder):
    return {str(it.relative_to(folder)): it.read_text() for it in folder.rglob("*") if it.is_file()}


def test_a_task_for_each_line_with_a_failure_its_retry_and_all_outputs(cluster, tmp_path):
    (tasks := tmp_path / "tasks.csv").write_text(
        'Task ID;prompt\r\na;"one; $two"\r\nb;zwölf\r\nc;\r\n', "utf-8-sig"
    )
    cluster.call("POST", "config-maps/", {"name": "allowed", "values": {"no": ""}})
    options = ["--image=base", "--each", tasks, "--parallel=2", "--files-from=cm/allowed:/etc/allowed"]
    ran = cluster.cli(
        "job",
        "run",
        "grade",
        *options,
        "--outputs=/tmp/work/out,/tmp/work/name",
        "--wait",
        "--",
        "sh",
        "-c",
        GRADE,
    )
    assert ran.returncode == 1, ran.stderr
    assert b"2/3 done, 1 failed, Failed" in ran.stdout
    assert ran.stdout.split()[-6:] == b"Exit code 3 1 0 1".split()
    assert "is Failed, not Complete" in cluster.cli("wait", "job", "grade", "--for=Complete").stderr.decode()

    until_only_the_store_has_them(cluster)
    expected = {}
    for index, answer in enumerate(("a: one; $two\n", "b: zwölf\n", "c: \n")):
        expected |= {
            f"{index}/out/deep/answer": answer,
            f"{index}/out/link": answer,
            f"{index}/name": f"grade-{index}\n",
        }
    cluster.said("cp", "job/grade:", tmp_path / "all")
    assert files_in(tmp_path / "all") == expected
    assert os.readlink(tmp_path / "all/1/out/link") == "deep/answer"
    cluster.said("cp", "job/grade:name", tmp_path / "names")
    assert files_in(tmp_path / "names") == {it: text for it, text in expected.items() if it.endswith("name")}
    assert cluster.said("logs", "job/grade", "--index=1") == "b: zwölf\n"
    for selection in (["job/grade"], ["-l", "job-name=grade"]):
        lines = sorted(cluster.said("logs", *selection).splitlines())
        assert [(it[:9], it[16:]) for it in lines] == [
            ("[grade-0-", "a: one; $two"),
            ("[grade-1-", "b: zwölf"),
            ("[grade-2-", "c: "),
        ]

    cluster.call("PUT", "config-maps/allowed/", {"values": {"yes": ""}})
    cluster.said("job", "retry", "grade")
    assert cluster.said("wait", "job/grade", "--for=condition=complete") == "job/grade is Complete\n"
    assert len(cluster.call("GET", "sandboxes/")["results"]) == 4
    assert "Progress: [########################] 3/3 done" in cluster.said("describe", "job", "grade")
    cluster.said("delete", "job", "grade")
    cluster.said("delete", "cm", "allowed")
    assert cluster.call("GET", "projects/default/quota/")["used"]["sandboxes"] == "0"


def test_cp_reads_a_finished_sandbox_whose_outputs_count_against_the_quota(cluster, tmp_path):
    def disk():
        return cluster.call("GET", "projects/default/quota/")["used"]["disk"]

    before, script = (
        disk(),
        "mkdir /tmp/out; head -c 3000000 /dev/urandom >/tmp/out/big; sha256sum </tmp/out/big; exit 2",
    )
    cluster.said("run", "done", "--image=base", "--outputs=/tmp/out,/tmp/never", "--", "sh", "-c", script)
    cluster.said("wait", "sandbox", "done", "--for=Finished")
    until_only_the_store_has_them(cluster)
    cluster.said("cp", "done:/tmp/out/big", tmp_path)
    assert (
        cluster.said("logs", "done").split()[0] == hashlib.sha256((tmp_path / "big").read_bytes()).hexdigest()
    )
    whole = cluster.cli("cp", "done:", tmp_path / "all")
    assert (whole.returncode, (tmp_path / "all/out/big").stat().st_size) == (1, 3_000_000)
    assert b"/tmp/never: No such file" in whole.stderr
    assert b"was not saved" in cluster.cli("cp", "done:/etc/passwd", tmp_path).stderr
    listed = cluster.api.get("sandboxes/done/directory/?path=/tmp/out").json()["results"]
    assert [(it["path"], it["size"]) for it in listed] == [("/tmp/out/big", 3_000_000)]
    assert 3_000_000 < parse_bytes(disk()) - parse_bytes(before) < 3_100_000
    cluster.said("delete", "sandbox", "done")
    assert disk() == before


@pytest.mark.long
def test_a_task_that_ignores_its_deadline_still_leaves_its_outputs(cluster, tmp_path):
    script = "trap '' TERM; echo so far | tee /tmp/partial; while :; do sleep 1; done"
    options = ["--image=base", "--outputs=/tmp/partial", '--overrides={"grace_period": 1}']
    cluster.said("job", "run", "slow", *options, "--", "sh", "-c", script)
    until(lambda: cluster.said("logs", "job/slow"), 120)
    job = cluster.call("GET", "jobs/slow/")
    settings = ("sandbox", "completions", "completion_mode", "backoff_limit_per_index", "pod_failure_policy")
    cluster.call("PUT", "jobs/slow/", {it: job[it] for it in settings} | {"active_deadline_seconds": 1})
    cluster.said("wait", "job", "slow", "--for=Failed")
    cluster.said("cp", "job/slow:", tmp_path / "out")
    assert (files_in(tmp_path / "out"), cluster.said("logs", "job/slow")) == (
        {"0/partial": "so far\n"},
        "so far\n",
    )


PEERS = """
import os, socket, time
index = int(os.environ["JOB_COMPLETION_INDEX"])
server = socket.create_server(("", 7000))
print("listening", flush=True)
while not os.path.exists("/tmp/go"):
    time.sleep(0.1)
with socket.create_connection((f"pair-{index ^ 1}", 7000)) as other:
    other.sendall(socket.gethostname().encode())
    print("heard", server.accept()[0].recv(99).decode())
"""


@pytest.fixture
def urgent(cluster):
    cluster.call("POST", "priority-classes/", {"name": "jobs-urgent", "value": 50})
    yield "jobs-urgent"
    cluster.call("DELETE", "priority-classes/jobs-urgent/")


def test_a_gang_is_paused_together_keeps_its_logs_and_finds_its_members(cluster, urgent):
    options = ["--image=base", "--gang", "--count=4", "--requests=cpu=1"]
    cluster.said("job", "run", "pair", *options, "--", "python3", "-c", PEERS)
    until(lambda: cluster.said("logs", "job/pair").count("listening") == 4, 120)
    members = cluster.call("GET", "sandboxes/", owner="Job/pair")["results"]
    with cluster.spawn_cli("logs", "-f", members[0]["name"]) as follower:
        assert follower.stdout.readline() == b"listening\n"
        intruder = cluster.create(requests={"cpu": 1}, priority_class=urgent)
        for member in members:
            cluster.reaches(member, "Pending", reason="WaitingForGang")
            assert cluster.said("logs", member["name"]) == "listening\n"
        cluster.delete(intruder)
        for member in members:
            cluster.reaches(member, "Running", generation=2)
        for member in members:
            cluster.api.put(f"sandboxes/{member['id']}/files/", params={"path": "/tmp/go"})
        assert follower.communicate(timeout=120)[0] == b"heard pair-1\n"
    cluster.said("wait", "job", "pair", "--for=Complete")
