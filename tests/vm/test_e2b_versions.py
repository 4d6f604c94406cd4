"""Older SDKs, with the env file alone, and behind the TLS proxy where they build host names themselves."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import pytest
from e2b import Sandbox

from cubenode.images import interpreter
from cubespec.environment import sdk_spelling
from cubeweb.home import cache_folder
from tests.support import nginx, outside
from tests.support.cluster import Cluster
from tests.support.hosts import Host
from tests.support.nginx import SANDBOXES, SITE

pytestmark = pytest.mark.long

CLIENTS = Path(__file__).with_name("clients")
RESOLVER = "from tests.support.internet import answer_lookups; answer_lookups(lambda _: '127.0.0.1')"


@pytest.mark.parametrize("name", ["e2b-oldest-without-tls", "openai-agents"])
def test_the_env_file_is_enough(cluster, tmp_path, name):
    assert outside.Client(name, cluster, tmp_path).said("python", CLIENTS / "any_sdk.py") == "done\n"


def test_the_env_file_is_enough_for_run_code(cluster, tmp_path):
    cluster.said("build", "code-interpreter-v1", timeout=1500)
    client = outside.Client("interpreter-oldest-without-tls", cluster, tmp_path)
    assert client.said("python", CLIENTS / "any_sdk.py", "run_code") == "done\n"


@pytest.fixture(scope="module")
def behind_tls(tmp_path_factory):
    """Runs a script on a host of its own, where every name leads to nginx, and no variable holds a URL."""
    folder = tmp_path_factory.mktemp("tls")
    interpreter.build(cache_folder(), print)  # That host reaches no mirror.
    with contextlib.ExitStack() as held:
        host = held.enter_context(Host.new())
        (folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        host.run("mount", "--bind", folder / "resolv.conf", "/etc/resolv.conf")
        for command in ([sys.executable, "-c", RESOLVER], nginx.command(folder)):
            held.callback(held.enter_context(subprocess.Popen([*host.as_root, *command])).terminate)
        names = {"CUBEWEB_SANDBOX_DOMAIN": SANDBOXES, "CUBEWEB_ALLOWED_HOSTS": SITE}
        cluster = held.enter_context(Cluster(folder / "home", "--port=8000", inside=host.as_user, **names))
        cluster.said("build", "code-interpreter-v1", timeout=900)
        cluster.delete(cluster.create(template="code-interpreter-v1"))  # Its node makes a snapshot once.
        env = {
            "E2B_API_KEY": sdk_spelling(cluster.token),
            "E2B_DOMAIN": SANDBOXES,
            "SSL_CERT_FILE": folder / "fullchain.pem",
        }

        def run(python, script, *words):
            command = [*host.as_user, "env", "-i", *(f"{name}={it}" for name, it in env.items())]
            result = subprocess.run(
                [*command, python, CLIENTS / script, *words], capture_output=True, text=True, timeout=900
            )
            assert result.returncode == 0, result.stderr[-6000:]
            return result.stdout

        yield run


@pytest.mark.parametrize("name", ["e2b-oldest", "openai-agents", None], ids=lambda it: it or "current")
def test_host_names_behind_the_proxy(behind_tls, name):
    python = outside.installed(name) / "bin/python" if name else sys.executable
    assert behind_tls(python, "any_sdk.py", "run_code") == "done\n"


def test_the_proxy_passes_metadata_long_headers_and_a_kill(behind_tls):
    assert "was killed" in behind_tls(sys.executable, "behind_tls.py")


def test_the_command_line_prints_and_follows_logs(cluster, sdk, tmp_path):
    client, sandbox = outside.Client("e2b-cli", cluster, tmp_path), Sandbox.create()
    sandbox.commands.run("echo $((6 * 7))")
    logs = ["e2b", "sandbox", "logs", sandbox.sandbox_id]
    printed = client.said(*logs)
    assert ("Created by" in printed, "'42'" in printed) == (True, True), printed

    following = client.command(*logs, "--follow", "--format=json", "--loggers=stdout")
    with subprocess.Popen(
        following, env=client.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as follower:
        messages = (json.loads(line)["message"] for line in follower.stdout if line.strip())
        try:
            assert next(messages) == "42"
            sandbox.commands.run("echo later")
            assert next(messages) == "later"
        finally:
            sandbox.kill()
        assert list(messages) == []
