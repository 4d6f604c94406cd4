"""`get --watch` and the shell's completion, against the real web application."""

import json
import os
import queue
import shlex
import subprocess
import sys
import threading

import httpx
import pytest

from apps.kinds import watching
from tests.control.conftest import caller
from tests.support.cluster import CUBEWEB, clean_environment
from tests.support.fakes import delete, fake_node, report, start_all, submit, volume


@pytest.fixture
def member():
    return caller("dev", role="member")


@pytest.fixture
def env(server, member, tmp_path):
    (program := tmp_path / "cubeweb").write_text(
        f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m cubeweb "$@"\n'
    )
    program.chmod(0o755)
    token = member.defaults["HTTP_AUTHORIZATION"].removeprefix("Bearer ")
    return clean_environment(
        CUBEWEB_URL=f"http://{server}", CUBEWEB_TOKEN=token, PATH=f"{tmp_path}:{os.environ['PATH']}"
    )


@pytest.fixture
def watch(env):
    processes = []

    def start(*words):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        processes.append(process := subprocess.Popen([*CUBEWEB, "get", *words, "-w"], env=env, **pipes))
        lines = queue.SimpleQueue()
        threading.Thread(target=lambda: list(map(lines.put, process.stdout)), daemon=True).start()
        return lambda: lines.get(timeout=90).split()

    yield start
    for process in processes:
        process.kill()
        process.wait()


def test_watching_prints_each_change_of_what_is_selected(watch, schedule, member):
    fake_node("n1")
    first = submit("first", labels={"a": "b"})
    line = watch("sandboxes", "-l", "a=b")
    assert (line()[0], {"first", "Pending"} <= set(line())) == ("NAME", True)
    caller("other", "red", role="member")
    submit("unselected"), submit("foreign", project="red", labels={"a": "b"})
    schedule()
    assert {"first", "Starting"} <= set(line())
    start_all()
    assert {"first", "Running"} <= set(line())
    report(first, "exited", exit_code=0)
    assert line()[0] == "first"
    delete(first)
    assert line() == ["sandbox/first", "is", "gone"]
    submit("second", labels={"a": "b"})
    assert line()[0] == "second"


def test_watching_one_object_and_a_log(watch, member):
    volume("one"), submit("early")
    one, events = watch("volume", "one", "--show-labels", "--no-headers"), watch("events", "--no-headers")
    assert (one()[0], "early" in events()) == ("one", True)
    volume("other")
    member.patch("/api/v1/volumes/one/", {"labels": {"a": "b"}})
    assert one()[-1] == "a=b"
    submit("late")
    assert "late" in events()


def test_a_watch_ends_with_its_token_or_past_its_limit(env, watch, member, monkeypatch):
    submit("a"), submit("b")
    line = watch("sandboxes", "-o", "name")
    assert line() + line() == ["sandbox/a", "sandbox/b"]
    monkeypatch.setattr(watching, "MOST_OBJECTS", 1)
    headers = {"Authorization": f"Bearer {env['CUBEWEB_TOKEN']}"}
    answer = httpx.get(
        f"{env['CUBEWEB_URL']}/api/v1/sandboxes/?watch=true", headers=headers, trust_env=False, timeout=90
    )
    assert json.loads(answer.text)["code"] == "too_many"
    monkeypatch.undo()
    member.token.delete()
    while "error:" not in (said := line()):
        assert said[-1] == "again."


def completed(env, line):
    script = f"""eval "$(cubeweb completion bash)"
    COMP_LINE={shlex.quote(line)}; COMP_POINT={len(line)}; COMP_TYPE=9
    compopt() {{ :; }}; _python_argcomplete cubeweb; echo "${{COMPREPLY[@]}}" """
    return sorted(subprocess.check_output(["bash", "-c", script], env=env, text=True).split())


def test_bash_completes_commands_options_and_names(env):
    submit("alpha"), submit("also"), submit("beta"), volume("data")
    assert {
        line: completed(env, f"cubeweb {line}")
        for line in (
            "po",
            "get sandboxes --wat",
            "ssh al",
            "get vol",
            "delete volumes ",
            "get po/b",
            "run ba",
            "get po -n ",
        )
    } == {
        "po": ["pool", "port-forward"],
        "get sandboxes --wat": ["--watch"],
        "ssh al": ["alpha", "also"],
        "get vol": ["volumes"],
        "delete volumes ": ["data"],
        "get po/b": ["po/beta"],
        "run ba": ["base"],
        "get po -n ": ["default"],
    }
    assert completed(env | {"CUBEWEB_URL": "http://127.0.0.1:9"}, "cubeweb ssh al") == []
