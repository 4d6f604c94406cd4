"""A guest is a Linux machine on which people's programs work as they do elsewhere."""

import subprocess
import sys

import pytest
from e2b import Sandbox, TimeoutException

from cubespec.version import VERSION
from tests.support.waiting import until
from tests.vm.counter import change

PATH = "/opt/kit/bin:/usr/bin:/bin"
PROFILES = """
echo 'PATH=/from/profile:$PATH; export MODE=profile' | sudo tee /etc/profile.d/kit.sh
echo 'export COLOUR=profile' >> ~/.profile
"""


@pytest.fixture
def cluster(shared_cluster):
    return shared_cluster


@pytest.fixture
def sandbox(sdk, box):
    return Sandbox.connect(box["id"], timeout=3600, request_timeout=180)


def alive(cluster, box, command):
    return cluster.execute(box, "pgrep", "-fx", command)["exit_code"] == 0


def test_the_cpu_is_x86_64_v3_and_everyone_states_a_version(cluster, box):
    assert "x86-64-v3 (supported" in cluster.shell(box, "/lib64/ld-linux-x86-64.so.2 --help")
    assert cluster.said("--version") == f"cubeweb {VERSION}\n"
    assert box["agent_version"] == cluster.call("GET", f"nodes/{box['node']}/")["software_version"] == VERSION


def test_the_host_never_merges_a_guests_memory(cluster, box):
    words = " ".join(cluster.qemu(box).cmdline())
    assert ("mem-merge=off" in words, ",merge=off" in words) == (True, True)


def test_the_kernel_loads_its_modules_on_demand(cluster, box):
    script = """set -e; test ! -e /sys/module/bridge
        ip link add br9 type bridge; ip link add va type veth peer name vb
        python3 -c 'import socket; socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 12)'
        truncate -s 1M /tmp/disk; losetup --find --show /tmp/disk
        modprobe br_netfilter; cat /proc/sys/net/bridge/bridge-nf-call-iptables"""
    assert cluster.shell(box, script, user="root") == "/dev/loop0\n1"


def test_a_command_finds_its_limits_where_a_container_would(cluster, box):
    script = "cd /sys/fs/cgroup; cat memory.max .$(cut -d: -f3 /proc/self/cgroup)/memory.max"
    whole, own = map(int, cluster.shell(box, script).split())
    assert 256 << 20 < whole == own < 512 << 20


@pytest.mark.parametrize("shell", [["bash", "-l", "-c"], ["bash", "-ilc"], ["sh", "-e", "-lc"]], ids=" ".join)
def test_a_stated_environment_outlasts_a_login_shell(cluster, box, shell):
    cluster.shell(box, f"[ -e /etc/profile.d/kit.sh ] || {{ {PROFILES} }}")
    script = 'echo "$PATH|$MODE|$COLOUR|$(env | grep -c ^CUBEWEB_STATED)|$0"'
    env = {"PATH": PATH, "MODE": "a 'b' $c", "not a name": "x"}
    said = cluster.execute(box, *shell, script, "zero", env=env)["stdout"]
    assert said == f"/from/profile:{PATH}|a 'b' $c|profile|0|zero\n"


def test_the_sdk_and_a_terminal_get_the_stated_path(cluster, box, sandbox):
    assert sandbox.commands.run("echo $PATH", envs={"PATH": PATH}, timeout=120).stdout.endswith(f"{PATH}\n")
    assert cluster.shell(box, "bash -lc 'echo $PATH'", env={"PATH": PATH}).endswith(PATH)
    cluster.shell(box, "echo 'export SHADE=profile' >> ~/.profile")
    typed = b"echo =$SHADE=\n"
    said = cluster.said("exec", "-it", box["name"], "-e", "SHADE=stated", "--", "bash", "-l", stdin=typed)
    assert "=stated=" in said


def test_commands_get_the_variables_of_e2b_and_kubernetes(cluster, box):
    script = "printenv HOSTNAME E2B_SANDBOX E2B_SANDBOX_ID E2B_TEMPLATE_ID"
    assert cluster.shell(box, script).split() == [box["name"], "true", box["id"], "base"]
    assert cluster.shell(box, "printenv HOSTNAME", env={"HOSTNAME": "mine"}) == "mine"


def test_sudo_and_su_keep_the_limits(cluster, box):
    ask = "grep -Ev 'core|stack' /proc/self/limits"  # sudo turns core dumps off.
    own = cluster.shell(box, ask)
    assert "65536" in own
    for through in (f"sudo {ask}", f'sudo su user -c "{ask}"', f'sudo su - root -c "{ask}"'):
        assert cluster.shell(box, through) == own


@pytest.mark.parametrize("user", ["nobody", "www-data", "12345"])
def test_a_user_with_no_home_starts_in_the_root(cluster, box, user):
    assert cluster.shell(box, "pwd", user=user) == "/"


def test_a_kill_or_a_timeout_ends_every_descendant_and_nothing_else(cluster, box, sandbox):
    cluster.shell(box, "setsid -f sleep 500 >&- 2>&-")
    escapes = "setsid -f sleep {0}; (timeout 900 sleep {0} &); sleep {0}".format
    job = sandbox.commands.run(escapes(501), background=True, timeout=0)
    until(lambda: cluster.shell(box, "pgrep -cfx 'sleep 501' || true") == "3")
    assert job.kill()
    with pytest.raises(TimeoutException):
        sandbox.commands.run(escapes(502), timeout=3)
    assert cluster.execute(box, "sh", "-c", escapes(503), timeout=2)["timed_out"]
    until(lambda: not alive(cluster, box, "sleep 50[123]"))
    assert alive(cluster, box, "sleep 500")


@pytest.mark.parametrize(
    "script",
    [
        "exec > >(tee /tmp/log) 2>&1; echo a; echo b",
        "exec > >(sort | while read -r line; do sleep 0.3; echo $line; done); echo b; echo a",
        "exec > >(tee /tmp/log); sleep 600 & echo a; echo b",
        "rm -f p; mkfifo p; cat p & exec > p; echo a; echo b",
        "rm -f p; mkfifo p; sort -u p & exec > p; echo b; yes a | head -30000",
    ],
)
def test_output_that_passes_through_a_helper_arrives(cluster, box, sandbox, script):
    assert cluster.shell(box, script) == "a\nb"
    assert sandbox.commands.run(script, timeout=120).stdout == "a\nb\n"


def test_a_helper_may_write_more_than_a_pipe_holds_and_a_noisy_server_is_not_waited_for(cluster, box):
    assert len(cluster.shell(box, "exec > >(cat; head -c 3M /dev/zero); echo")) == 3 << 20
    assert cluster.execute(box, "sh", "-c", "yes noise &")["exit_code"] == 0
    cluster.shell(box, "pkill -x yes")


def test_a_slow_helper_is_waited_for_as_long_as_it_writes(cluster, box):
    script = "exec > >(while read -r line; do sleep 1; echo $line; done); seq 8"
    assert cluster.shell(box, script).split() == list("12345678")


def test_a_background_job_whose_input_has_ended_is_not_waited_for(cluster, box):
    assert cluster.shell(box, "echo | { sleep 4; echo late; } & sleep 1; echo early") == "early"


def test_a_reader_that_waits_for_a_named_pipe_to_open_is_left_running(cluster, box):
    assert cluster.shell(box, "mkfifo idle; cat idle & echo started") == "started"
    assert alive(cluster, box, "cat idle")


def test_a_daemon_outlasts_the_terminal_that_started_it(cluster, box):
    with cluster.spawn_cli(
        "exec", "-t", box["name"], "--", "sh", "-c", "setsid -f sleep 504; sleep 505"
    ) as it:
        until(lambda: alive(cluster, box, "sleep 505"))
        it.kill()
    until(lambda: not alive(cluster, box, "sleep 505"))
    assert alive(cluster, box, "sleep 504")


@pytest.mark.parametrize(
    ("script", "status", "says"),
    [
        ("kill -ILL $$", 132, "illegal instruction (SIGILL)"),
        ("tail /dev/zero; exit $?", 137, "out of memory"),
        ("kill -KILL $$", 137, "killed (SIGKILL)"),
    ],
)
def test_the_command_line_names_the_signal_that_ended_a_command(cluster, box, script, status, says):
    result = cluster.cli("exec", box["name"], "--", "sh", "-c", script)
    assert (result.returncode, result.stderr.decode().endswith(f": {says}.\n")) == (status, True)


def test_a_rename_crosses_file_systems_and_keeps_what_it_can(cluster, box, sandbox):
    make = "mkdir -p tree/in; echo x > tree/in/f; ln tree/in/f tree/twin; ln -s in/f tree/link"
    show = "find . -printf '%p %u %m %n %Ts %l\\n' | sort"
    before = cluster.shell(box, f"{make}; chmod 4751 tree/in/f; touch -d @1000 tree/in; cd tree; {show}")
    sandbox.files.rename("tree", "/dev/shm/moved")
    assert cluster.shell(box, f"test ! -e tree && cd /dev/shm/moved && {show}") == before


def test_a_copy_keeps_the_lines_that_its_user_wrote(cluster):
    parent = cluster.create(name="parent")
    script = "sed -i 's/^127.0.1.1 parent$/& alias/' /etc/hosts; echo '10.1.1.1 parent.test' >> /etc/hosts"
    hosts = cluster.shell(parent, f"{script}; cat /etc/hosts", user="root")
    (fork,) = change(cluster, parent, "fork", {"count": 1})["results"]
    assert cluster.shell(fork, "cat /etc/hosts") == hosts.replace("parent alias", f"{fork['name']} alias")
    for it in (parent, fork):
        cluster.delete(it)


@pytest.mark.long
def test_duckdb_and_polars_run_a_query(cluster, tmp_path):
    download = [sys.executable, "-m", "pip", "download", "-q", "--only-binary=:all:", "--python-version=3.11"]
    download += ["--platform=manylinux_2_28_x86_64", "--platform=manylinux2014_x86_64"]
    subprocess.run([*download, "-d", tmp_path / "wheels", "duckdb==2.0.1", "polars==2.2.0"], check=True)
    sandbox = cluster.create(limits={"memory": "1Gi"})
    cluster.said("cp", tmp_path / "wheels", f"{sandbox['name']}:")
    cluster.said("exec", sandbox["name"], "--", "sh", "-c", "pip install --no-compile wheels/*", timeout=900)
    query = """import duckdb, polars
print(duckdb.sql("select sum(i) from range(100000) t(i) where i % 2 = 0").fetchall()[0][0])
print(polars.select(i=polars.int_range(100000)).filter(polars.col("i") % 2 == 0).sum().item())"""
    assert cluster.shell(sandbox, "python3", stdin=query).split() == [str(sum(range(0, 100000, 2)))] * 2
    cluster.delete(sandbox)
