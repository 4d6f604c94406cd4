"""What goes wrong before there is a cluster gets one clear message, and leaves nothing behind."""

import os
import socket
import subprocess
import sys

import pytest
import yaml

from cubenode.host import programs
from cubeweb import env_file
from cubeweb.cli import COMMANDS, main
from cubeweb.cli.arguments import seconds
from cubeweb.cli.text import table
from cubeweb.home import Home
from cubeweb.local import checks, claims


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("CUBEWEB_HOME", str(tmp_path / "home"))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    return tmp_path / "home"


@pytest.fixture
def cubeweb(home, monkeypatch, capsys):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["cubeweb", *words])
        try:
            status = main()
        except SystemExit as stop:
            status = stop.code
        output = capsys.readouterr()
        return status, output.out + output.err

    return run


@pytest.mark.parametrize(
    ("flag", "says"),
    [
        ("--nodes=65", "--nodes: '65' is not a whole number from 0 to 64"),
        ("--port=70000", "--port: '70000' is not"),
        ("--node-memory=8m", "--node-memory: '8m' counts fractions of a byte; did you mean 8Mi?"),
        ("--node-memory=8", "--node-memory: no node can have 8"),
        ("--node-cpu=many", "--node-cpu: "),
        ("--node-resource=gpu=1", "did you mean nvidia.com/gpu?"),
        ("--node-label=a b=c", "--node-label: 'a b' is not a valid key"),
        ("--memory-overcommit=nan", "--memory-overcommit must be"),
    ],
)
def test_up_refuses_a_bad_option(cubeweb, home, flag, says):
    status, output = cubeweb("up", flag)
    assert status
    assert says in output
    assert not home.exists()


def test_up_names_a_port_in_use(cubeweb, home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        status, output = cubeweb("up", f"--port={port}")
    assert (status, home.exists()) == (1, False)
    assert output.endswith(f"error: Port {port} is in use. Choose another with --port.\n")


def test_up_names_a_home_that_is_a_file(cubeweb, home):
    home.write_text("mine")
    status, output = cubeweb("up", "--port=0")
    assert (status, home.read_text()) == (1, "mine")
    assert f"{home} is not a folder" in output


@pytest.mark.parametrize("command", ["up", "doctor"])
def test_a_missing_program_is_named_with_its_package(cubeweb, home, command, tmp_path, monkeypatch):
    for name in programs.PACKAGES.keys() - {"qemu-img"}:
        (tmp_path / name).symlink_to(programs.find(name))
    monkeypatch.setenv("PATH", str(tmp_path))
    status, output = cubeweb(command)
    assert (status, home.exists()) == (1, False)
    assert "qemu-img is not installed" in output
    assert "sudo apt-get install qemu-utils" in output


@pytest.mark.parametrize(
    "command", [["up"], ["node", "join", "https://127.0.0.1:1", "--token=any", "--name=a"]]
)
def test_asking_for_kvm_where_it_cannot_be_used_is_refused(cubeweb, home, command, tmp_path, monkeypatch):
    device, access = tmp_path / "kvm", os.access
    monkeypatch.setattr(checks, "KVM_DEVICE", str(device))
    status, output = cubeweb(*command, "--accelerator=kvm")
    assert (status, home.exists()) == (1, False)
    assert f"There is no {device}." in output

    device.touch()
    monkeypatch.setattr(os, "access", lambda path, mode: path != str(device) and access(path, mode))
    assert f"sudo setfacl -m g:{os.getegid()}:rw {device}" in cubeweb(*command, "--accelerator=kvm")[1]


def test_doctor_passes_on_a_machine_that_is_set_up(cubeweb):
    status, output = cubeweb("doctor")
    assert status == 0, output
    assert "ok    namespaces" in output


def test_a_client_says_when_there_is_no_cluster(cubeweb, monkeypatch):
    assert "No cluster is known" in cubeweb("get", "nodes")[1]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("CUBEWEB_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("CUBEWEB_TOKEN", "any")
        assert "Is the cluster up?" in cubeweb("get", "nodes")[1]
        assert "Did you mean templates?" in cubeweb("get", "tempaltes")[1]
        with monkeypatch.context() as patch:
            patch.setenv("CUBEWEB_URL", "http://localhost:abc")
            assert "CUBEWEB_URL is not a URL" in cubeweb("get", "nodes")[1]
        assert "Give a command after --" in cubeweb("run", "base")[1]
        assert "--limits: write KEY=VALUE" in cubeweb("run", "base", "--limits=1Gi", "--", "ls")[1]
        assert "exactly one" in cubeweb("cp", "a", "b")[1]
        assert "give -l or --all" in cubeweb("delete", "sandboxes")[1]


def test_the_clients_do_not_load_django():
    own_the_database = {"up", "migrate", "backup", "restore", "manage", "serve", "reencrypt"}
    modules = ", ".join(
        f"cubeweb.cli.{name.replace('-', '_')}" for name in COMMANDS.keys() - own_the_database
    )
    check = f"import sys, {modules}; sys.exit('django' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.parametrize(("text", "expected"), [("90", 90), ("1.5s", 1.5), ("1h30m", 5400), ("250ms", 0.25)])
def test_durations(text, expected):
    assert seconds(text) == expected


def test_a_table_lets_no_escape_sequence_through():
    assert table([("A", "B"), ("", "\x1b[2Jone\ntwo")]) == "A        B\n<none>   \ufffd[2Jone\n         two"


def test_an_env_file_that_a_killed_up_left_says_that_no_cluster_runs(cubeweb, home):
    (own := Home(home)).create()
    env_file.write(own, "http://127.0.0.1:9", "cw_token")
    assert "no cluster is running" in cubeweb("get", "sandboxes")[1]
    with claims.lock_home(own):
        assert "Nothing answers" in cubeweb("get", "sandboxes")[1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_create_reads_an_env_file_as_people_save_it(cubeweb, tmp_path, encoding, ending):
    (file := tmp_path / "env").write_bytes(
        ending.join(["A=é=1", "# a comment", "", '  B="x" ']).encode(encoding)
    )
    status, printed = cubeweb(
        "create", "configmap", "c", f"--from-env-file={file}", "--dry-run", "-o", "yaml"
    )
    manifest, warning = printed.split("warning: ")
    assert (status, yaml.safe_load(manifest)["data"]) == (0, {"A": "é=1", "B": '"x" '})
    assert warning.startswith(f"{file}:4: as with kubectl, the value of B keeps its quotes")


def test_create_never_repeats_a_value_in_a_refusal(cubeweb, tmp_path):
    (file := tmp_path / "env").write_text("A=1\nexport B=hunter2\n")
    for flag, says in (
        (f"--from-env-file={file}", "env:2: write KEY=VALUE"),
        ("--from-literal=hunter2", "KEY=VALUE"),
    ):
        status, printed = cubeweb("create", "secret", "generic", "s", flag)
        assert (status, says in printed, "hunter2" in printed) == (1, True, False)
