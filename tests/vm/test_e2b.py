"""The E2B SDK, unchanged, against real VMs."""

import asyncio
import hashlib
import io
import os
import time
from concurrent.futures import ThreadPoolExecutor

import e2b
import httpx
import pytest
from e2b import AsyncSandbox, Sandbox

from tests.support.cluster import Cluster
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("sdk")

WAIT_FOR_GO = "until [ -e go ]; do sleep 0.1; done"


def test_commands_input_signals_and_terminals():
    sandbox = Sandbox.create(envs={"A": "of the sandbox"})
    assert (
        sandbox.commands.run("echo $A $B $USER", envs={"B": "é"}, user="root").stdout
        == "of the sandbox é root\n"
    )
    with pytest.raises(e2b.CommandExitException) as failure:
        sandbox.commands.run("echo no >&2; exit 3")
    assert (failure.value.exit_code, failure.value.stderr) == (3, "no\n")

    summing = sandbox.commands.run("md5sum", background=True, stdin=True)
    summing.send_stdin(data := os.urandom(2 << 20))
    sandbox.commands.stream_input(summing.pid, [b"\xff\xfe", b"end"])
    assert [it.pid for it in sandbox.commands.list()] == [summing.pid]
    summing.close_stdin()
    assert summing.wait().stdout.split()[0] == hashlib.md5(data + b"\xff\xfeend").hexdigest()

    sleeping = sandbox.commands.run("sleep 999", background=True)
    assert (sleeping.kill(), sleeping.kill()) == (True, False)
    with pytest.raises(e2b.TimeoutException):
        sandbox.commands.run("sleep 999", timeout=1)
    until(lambda: not sandbox.commands.list())

    terminal, shown = sandbox.pty.create(e2b.PtySize(rows=24, cols=80)), []
    sandbox.pty.resize(terminal.pid, e2b.PtySize(rows=11, cols=99))
    sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    terminal.wait(on_pty=shown.append)
    assert b"11 99" in b"".join(shown)


def test_files_watching_signed_urls_and_git():
    sandbox, data = Sandbox.create(), os.urandom(1 << 20)
    files = sandbox.files
    assert (files.make_dir("d"), files.make_dir("d")) == (True, False)
    watcher = files.watch_dir("d", recursive=True)
    files.write_files(
        [{"path": 'd/a "é" b', "data": "text"}, {"path": "d/in/empty", "data": b""}], metadata={"k": "v"}
    )
    files.write("d/z", io.BytesIO(data), gzip=True)
    assert files.rename("d/z", "d/in/z").path == "/home/user/d/in/z"
    assert [
        (it.name, it.size, it.metadata) for it in files.list("d", depth=2) if it.type is e2b.FileType.FILE
    ] == [
        ('a "é" b', 4, {"k": "v"}),
        ("empty", 0, {"k": "v"}),
        ("z", len(data), None),
    ]
    changes = {(it.type.value, it.name) for it in watcher.get_new_events()}
    assert changes >= {("write", 'a "é" b'), ("create", "in/empty"), ("rename", "z"), ("create", "in/z")}
    assert not any(".upload" in name for _, name in changes)

    link = sandbox.download_url("d/in/z")
    answer = httpx.get(link)
    assert (answer.content, answer.headers["content-security-policy"]) == (data, "sandbox")
    for forged in (
        link.replace("in%2Fz", "in%2Fempty"),
        f"{link}&username=root",
        sandbox.upload_url("d/in/z"),
    ):
        assert httpx.get(forged).status_code == 401
    assert httpx.post(
        sandbox.upload_url("sent", use_signature_expiration=600), files={"file": b"up"}
    ).is_success
    files.remove("d")
    assert (files.exists("d"), files.read("sent")) == (False, "up")

    sandbox.git.init("repo", initial_branch="main")
    files.write("repo/new", "x")
    assert [it.name for it in sandbox.git.status("repo").file_status] == ["new"]


def test_signed_links_take_ranges_and_forms_with_no_file_name():
    sandbox, data = Sandbox.create(), os.urandom(200_000)
    assert httpx.post(sandbox.upload_url("sent"), files={"file": (None, data)}).is_success
    nameless = httpx.post(sandbox.upload_url(""), files={"file": (None, data)})
    assert (nameless.status_code, "no file name" in nameless.text) == (400, True)

    link = sandbox.download_url("sent")
    head = httpx.head(link)
    assert (head.status_code, head.headers["content-length"], head.content) == (200, "200000", b"")
    for wanted, status, extent, content in (
        ("70000-140000", 206, "70000-140000", data[70000:140001]),
        ("199990-", 206, "199990-199999", data[-10:]),
        ("-10", 206, "199990-199999", data[-10:]),
        ("0-999999", 206, "0-199999", data),
        ("200000-", 416, "*", b""),
        ("-0", 416, "*", b""),
        ("0-1,5-6", 200, None, data),
    ):
        answer = httpx.get(link, headers={"Range": f"bytes={wanted}", "If-Range": head.headers["etag"]})
        assert (answer.status_code, answer.content) == (status, content), wanted
        assert answer.headers.get("content-range") == (extent and f"bytes {extent}/200000")
        assert answer.headers["content-length"] == str(len(content))
    sandbox.files.write("sent", "another version")
    resumed = httpx.get(link, headers={"Range": "bytes=8-", "If-Range": head.headers["etag"]})
    assert (resumed.status_code, resumed.text) == (200, "another version")
    assert httpx.get(sandbox.download_url("/proc/version")).text.startswith("Linux")
    assert sandbox.files.read("/sys/class/net/lo/mtu") == "65536\n"

    sleeping = sandbox.commands.run("sleep 999", background=True)
    sandbox.kill()
    with pytest.raises(e2b.TimeoutException, match="was killed or reached its end of life"):
        sleeping.wait()


@pytest.mark.long
def test_a_strict_pause_leaves_a_sandbox_running_whose_agent_does_not_respond(cluster):
    sandbox = Sandbox.create()
    (qemu := cluster.qemu({"id": sandbox.sandbox_id})).suspend()
    try:
        with pytest.raises(e2b.ServiceBusyException, match="does not respond"):
            sandbox.pause(strict=True)
    finally:
        qemu.resume()
    assert sandbox.commands.run("echo on").stdout == "on\n"
    assert (sandbox.pause(strict=True), sandbox.pause(strict=True)) == (True, False)


def test_the_async_client():
    async def work():
        sandbox, changes = await AsyncSandbox.create(), asyncio.Queue()
        watcher = await sandbox.files.watch_dir(".", changes.put_nowait)
        await sandbox.create_snapshot("Async_1")  # The watch outlasts it.
        while changes.empty():
            await sandbox.commands.run("touch made")
        await watcher.stop()
        await sandbox.kill()
        await AsyncSandbox.delete_snapshot("Async_1")
        return (await changes.get()).name, await sandbox.is_running()

    assert asyncio.run(asyncio.wait_for(work(), 300)) == ("made", False)


@pytest.mark.long
def test_a_full_disk_is_an_error_and_the_old_file_stays(cluster):
    sandbox = Sandbox.connect(cluster.create(limits={"disk": "64Mi"})["id"])
    sandbox.files.write("kept", "old")
    for data in (bytes(80 << 20), io.BytesIO(bytes(80 << 20))):
        with pytest.raises(e2b.NotEnoughSpaceException):
            sandbox.files.write("kept", data, request_timeout=300)
    assert sandbox.files.read("kept") == "old"


def test_a_background_command_outlasts_its_connection_and_a_pause():
    sandbox = Sandbox.create()
    handle = sandbox.commands.run(f"{WAIT_FOR_GO}; seq 1000000", background=True, timeout=0)
    handle.disconnect()
    assert (sandbox.pause(strict=True), sandbox.pause(), sandbox.is_running()) == (True, False, False)
    with pytest.raises(e2b.SandboxException, match="it is paused"):
        sandbox.commands.run("true")
    again = Sandbox.connect(sandbox.sandbox_id).commands.connect(handle.pid, timeout=0)
    sandbox.files.write("go", "")
    assert again.wait().stdout == "".join(f"{it + 1}\n" for it in range(1000000))


def test_a_reader_that_does_not_read_holds_the_command_up():
    sandbox = Sandbox.create()
    flood = sandbox.commands.run("exec yes", background=True, timeout=0)
    written = []

    def stands_still():
        written.append(int(sandbox.commands.run(f"grep wchar /proc/{flood.pid}/io").stdout.split()[1]))
        return len(written) > 3 and len(set(written[-4:])) == 1

    until(stands_still, 200)
    assert written[-1] < 50 << 20
    flood.disconnect()
    until(lambda: not stands_still())


def test_a_command_streams_through_a_preemption_without_losing_a_byte(cluster):
    cluster.api.post("priority-classes/", json={"name": "pressing", "value": 10})
    metadata = {"cubeweb/node-selector": "kubernetes.io/hostname=node-1", "cubeweb/requests": "cpu=1"}
    cluster.create(node_name="node-1", requests={"cpu": "500m"}, priority_class="pressing")
    victim, lines = Sandbox.create(metadata=metadata), []
    count = "until [ -e go ]; do seq $((n + 1)) $((n += 1000)); done"
    with ThreadPoolExecutor() as pool:
        counting = pool.submit(victim.commands.run, count, timeout=0, on_stdout=lines.append)
        until(lambda: lines)
        high = Sandbox.create(metadata=metadata | {"cubeweb/priority-class": "pressing"})
        assert (victim.get_info().state.value, victim.is_running()) == ("paused", False)
        with pytest.raises(e2b.SandboxException, match=r"paused until there is room.*Insufficient cpu"):
            victim.commands.run("true", timeout=6)
        waiting = pool.submit(victim.files.write, "go", "")
        high.kill()
        waiting.result()
        numbers = counting.result().stdout.split()
    assert numbers == [str(it + 1) for it in range(len(numbers))]


def test_timeouts_pause_resume_and_metrics():
    doomed = Sandbox.create(metadata={"a b&c=%": "é %41+"})
    sleeper = Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    query = e2b.SandboxQuery(metadata={"a b&c=%": "é %41+"})
    assert [it.sandbox_id for it in Sandbox.list(query).next_items()] == [doomed.sandbox_id]
    assert 0 < (sample := until(doomed.get_metrics)[0]).mem_used < sample.mem_total <= 512 << 20
    sleeper.files.write("/dev/shm/memory", "kept")
    for sandbox in (doomed, sleeper):
        sandbox.set_timeout(0)
    with pytest.raises(e2b.SandboxNotFoundException):
        doomed.get_info()
    until(lambda: sleeper.get_info().paused_expires_at)
    assert sleeper.files.read("/dev/shm/memory") == "kept"
    assert sleeper.get_info().end_at.timestamp() > time.time() + 200


def test_a_fork_and_a_snapshot_have_the_state_but_not_the_token(cluster):
    parent = Sandbox.create(allow_internet_access=False)
    parent.files.write("/dev/shm/state", "shared")
    (fork,) = parent.fork()
    heir = Sandbox.create(snapshot := parent.create_snapshot().snapshot_id)
    assert [it.files.read("/dev/shm/state") for it in (fork, heir)] == ["shared"] * 2
    assert cluster.get({"id": fork.sandbox_id})["network"] == {"deny": ["0.0.0.0/0"]}
    tokens = {
        "X-Access-Token": parent._envd_access_token,
        "E2B-Traffic-Access-Token": parent.traffic_access_token,
    }
    for port in ("49983", "49999"):
        headers = tokens | {"E2b-Sandbox-Id": fork.sandbox_id, "E2b-Sandbox-Port": port}
        assert httpx.get(f"{fork.envd_api_url}/health", headers=headers).status_code == 401
    fork.update_network({"allow_out": ["example.org"], "deny_out": [e2b.ALL_TRAFFIC]})
    assert cluster.get({"id": fork.sandbox_id})["network"]["allow"] == ["example.org"]
    assert Sandbox.delete_snapshot(snapshot)


def test_a_host_name_needs_the_token_unless_traffic_is_public(cluster):
    for public, status in ((False, 401), (True, 502)):
        host = Sandbox.create(network={"allow_public_traffic": public}).get_host(8000)
        assert host.endswith(f".localhost:{httpx.URL(cluster.url).port}")
        assert httpx.get(cluster.url, headers={"Host": host}).status_code == status


def test_neither_a_public_port_nor_a_link_lets_code_run(cluster):
    sandbox = Sandbox.create(network={"allow_public_traffic": True})
    assert httpx.post(f"{cluster.url}/execute", headers={"Host": sandbox.get_host(49999)}).status_code == 403
    headers = {
        "E2B-Traffic-Access-Token": sandbox.traffic_access_token,
        "E2b-Sandbox-Id": sandbox.sandbox_id,
        "E2b-Sandbox-Port": "49999",
    }
    assert httpx.post(f"{sandbox.envd_api_url}/execute", headers=headers, json={}).status_code == 401
    by_name = headers | {"Host": sandbox.get_host(49999)}
    assert httpx.post(f"{cluster.url}/execute", headers=by_name, json={}).status_code == 401
    for token, status in ((sandbox.traffic_access_token, 401), (sandbox._envd_access_token, 204)):
        by_name = {"Host": sandbox.get_host(49983), "X-Access-Token": token}
        assert httpx.get(f"{cluster.url}/health", headers=by_name).status_code == status


def test_a_create_that_is_sent_again_gives_the_same_sandbox(cluster):
    headers = {"X-API-Key": cluster.token, "Idempotency-Key": "once"}
    first, second = (
        httpx.post(f"{cluster.url}/e2b/sandboxes", headers=headers, json={"templateID": "base"}, timeout=90)
        for _ in range(2)
    )
    assert (first.status_code, second.status_code, second.json()) == (201, 201, first.json())


def test_logs_hold_events_and_commands_in_their_order(cluster):
    def logs(**query):
        url = f"{cluster.url}/e2b/v2/sandboxes/{sandbox.sandbox_id}/logs"
        return httpx.get(url, params=query, headers=cluster.headers).raise_for_status().json()["logs"]

    sandbox = Sandbox.create()
    with pytest.raises(e2b.CommandExitException):
        sandbox.commands.run("echo é >&2; exit 3")
    assert logs()[0]["fields"] == {"logger": "events", "reason": "Created"}
    assert [(it["fields"]["logger"], it["message"]) for it in logs() if "pid" in it["fields"]] == [
        ("process", "Started: /bin/bash -l -c echo é >&2; exit 3"),
        ("stderr", "é"),
        ("process", "Exited with status 3."),
    ]
    assert logs(level="warn") == logs(search="status 3") == logs(direction="backward", limit=1)
    sandbox.kill()
    until(
        lambda: (
            [it["fields"].get("reason") for it in logs(direction="backward")[:2]] == ["Stopped", "Deleted"]
        )
    )


def test_what_is_not_offered_is_named():
    for feature, attempt in (
        ("mcp", lambda: Sandbox.create("base", mcp={"search": {}})),
        ("an egress proxy", lambda: Sandbox.create(network={"egress_proxy": {"address": "proxy.invalid:1"}})),
        ("did you mean cubeweb/profile", lambda: Sandbox.create(metadata={"cubeweb/profil": "x"})),
        ("did you mean base", lambda: Sandbox.create("bsae")),
        ("Unauthorized", lambda: Sandbox.create(api_key="wrong")),
    ):
        with pytest.raises(Exception, match=feature):
            attempt()


@pytest.mark.long
def test_a_create_that_fails_or_is_given_up_leaves_nothing(tmp_path, cluster):
    nowhere = {"cubeweb/node-selector": "disk=ssd"}
    with pytest.raises(Exception, match=r"(?i)time"):
        Sandbox.create(metadata=nowhere, request_timeout=2)
    (given_up,) = until(
        lambda: [
            it
            for it in cluster.call("GET", "sandboxes/", state="Deleted", limit=1000)["results"]
            if it["annotations"] == nowhere
        ],
        30,
    )
    assert (given_up["reason"], cluster.call("GET", "sandboxes/")["results"]) == ("Abandoned", [])

    with Cluster(tmp_path / "home", CUBEWEB_CALL_WAIT_SECONDS=3) as impatient:
        metrics = httpx.get(f"{impatient.url}/metrics", headers=impatient.headers, trust_env=False)
        assert "cubeweb_sweep_timestamp_seconds" in metrics.text, "it was called ready before its scheduler"
        with pytest.raises(e2b.ServiceBusyException, match=r"could not be placed.*didn't match.*Suggestion"):
            Sandbox.create(metadata=nowhere, api_url=f"{impatient.url}/e2b", api_key=impatient.token)
        states = impatient.call("GET", "sandboxes/", state=["Pending", "Deleted"])["results"]
        assert [it["state"] for it in states] == ["Deleted"]


@pytest.mark.long
def test_a_full_quota_refuses_snapshots_and_forks_and_leaves_nothing(cluster):
    sandbox, quota = Sandbox.create(), "projects/default/quota/"
    limits = cluster.call("GET", f"sandboxes/{sandbox.sandbox_id}/")["limits"]
    before = cluster.call("GET", "snapshots/")["results"]
    try:
        cluster.call("PUT", quota, {"memory_limits": limits["memory"]})
        refused = cluster.api.post(f"sandboxes/{sandbox.sandbox_id}/fork/", json={"count": 1})
        assert refused.json()["code"] == "quota_exceeded"
        cluster.call("PUT", quota, {"disk": limits["ephemeral-storage"]})
        with pytest.raises(Exception, match="quota"):
            sandbox.create_snapshot()
    finally:
        cluster.call("PUT", quota, {})
    assert cluster.call("GET", "snapshots/")["results"] == before
    assert sandbox.commands.run("echo on").stdout == "on\n"


@pytest.mark.long
def test_resumes_during_a_pause_leave_it_running_with_few_events(cluster):
    sandbox = cluster.create()
    path = f"sandboxes/{sandbox['id']}"
    cluster.shell(sandbox, "head -c 100M /dev/urandom > /dev/shm/data")
    cluster.call("POST", f"{path}/pause/")
    answers = [cluster.call("POST", f"{path}/resume/") for _ in range(20)]
    assert (answers[0]["state"], answers[0]["reason"]) == ("Pausing", "Resuming")
    cluster.reaches(sandbox, "Running", generation=2)
    assert [it["reason"] for it in cluster.events(sandbox)].count("Resuming") == 1
