"""The manual's examples, as they stand there. Each page gets a new cluster, on a host with no way out."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from cubeweb.home import cache_folder
from tests.support.cluster import CHECKOUT, Cluster, build_images, clean_environment
from tests.support.hosts import Host
from tests.support.waiting import until

pytestmark = pytest.mark.long

DOCS = CHECKOUT / "docs"
# Beside ending without an error, these pages' examples must print this.
PRINTS = {
    "moving-from-e2b": ["hello from my template"],
    "evaluation-batch": ["6*7 = 42\n2+2 = 4\n9-1 = 8\n"],
    "sharing-a-cluster": ["product is running", "It had borrowed its room"],
    "dev-box": ["-cloud-amd64"],
    "e2b": ["-cloud-amd64"],
    "guests": ["root in /srv, in test mode"],
    "secrets": ["fast"],
    "services": ["Directory listing"],
    "templates": ["hello"],
}
# The first two have tests of their own, and the others' examples are not for a running cluster.
ELSEWHERE = {"agents", "servers", "performance", "webhooks"}


def examples(text):
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [code if kind == "sh" else f"python -c {shlex.quote(code)}\n" for kind, code in blocks]


PAGES = {it.stem: found for it in sorted(DOCS.glob("*.md")) if (found := examples(it.read_text()))}
PAGES["README"] = examples(
    re.search(r"## A batch.*?## With", (CHECKOUT / "README.md").read_text(), re.DOTALL)[0]
)


class Shell:
    """In a folder that looks like the checkout, and is also the user's home."""

    def __init__(self, host, folder, env):
        folder.mkdir(parents=True)
        (folder / "examples").symlink_to(CHECKOUT / "examples")
        shutil.copy(CHECKOUT / "README.md", folder)
        self._host, self._folder = host, folder
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self.env = env | {"HOME": str(folder), "XDG_CACHE_HOME": str(cache_folder().parent), "PATH": path}

    def _command(self, script):
        # They look for their configuration by the account, and not by HOME.
        own = "; ".join(f'{it}() {{ command {it} -F ~/.ssh/config "$@"; }}' for it in ("ssh", "scp"))
        start = f'{own}; cd; ! test -e "$CUBEWEB_HOME/env" || . "$CUBEWEB_HOME/env"; set -x'
        return [*self._host.as_user, "bash", "-eo", "pipefail", "-c", f"{start}\n{script}"]

    def said(self, script):
        done = subprocess.run(
            self._command(script), env=self.env, input="", capture_output=True, text=True, timeout=1200
        )
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-3000:]
        return done.stdout

    @contextlib.contextmanager
    def running(self, command, until_it_says):
        log = self._folder / "log"
        with log.open("w") as file:
            process = subprocess.Popen(
                self._command(f"exec {command}"), env=self.env, stdout=file, stderr=file
            )
        try:
            until(lambda: until_it_says in log.read_text() or process.poll() is not None, 600)
            assert process.poll() is None, log.read_text()
            yield
        finally:
            process.send_signal(signal.SIGINT)
            process.wait(180)


@pytest.mark.parametrize("page", sorted(PAGES.keys() - ELSEWHERE))
def test_a_pages_examples_work_on_a_new_cluster(page, tmp_path):
    memory = "1Gi" if page == "sharing-a-cluster" else "4Gi"
    size = ("--nodes=2", "--node-cpu=4", f"--node-memory={memory}", "--node-disk=200Gi")
    with Host.new() as host, Cluster(tmp_path / "home", *size, inside=host.as_user) as cluster:
        script = "".join(PAGES[page])
        if page == "sharing-a-cluster":  # A reader takes long enough for the first team to fill the cluster.
            wait = "until (($(cubeweb get po -n research | grep -cw Running) == 8)); do sleep 1; done\n"
            script = script.replace("(. ./product.env", f"{wait}(. ./product.env")
        said = Shell(host, tmp_path / "user", cluster.env).said(script)
        assert '"code":' not in said  # An error of the API, which curl does not count as one.
        assert [it for it in PRINTS.get(page, ()) if it not in said] == [], said


def test_the_guide_to_servers(tmp_path):
    up, invite, join, *rest = PAGES["servers"]
    build_images(sys.executable)
    with Host.new() as first, Host.new(beside=first) as second, contextlib.ExitStack() as held:
        first.ip(f"link add wire type veth peer name wire netns {second.pid}")
        for host, address in ((first, "192.0.2.10"), (second, "192.0.2.11")):
            host.ip(f"address add {address}/24 dev wire", "link set wire up")
        control, node = (
            Shell(host, tmp_path / name, clean_environment(CUBEWEB_HOME=tmp_path / name / "home"))
            for host, name in ((first, "control"), (second, "node"))
        )
        held.enter_context(control.running(up, "CubeWeb is ready"))
        node.env["TOKEN"] = control.said(invite).partition("--token ")[2].split()[0]
        held.callback(node.said, "cubeweb node stop")
        held.enter_context(node.running(join, "Joined as node-1"))
        said = control.said("".join(rest))
        assert re.search(r"-cloud-amd64\n.*^node-1 +Ready .* (kvm|tcg)\b", said, re.DOTALL | re.MULTILINE), (
            said
        )
        assert (tmp_path / "control/first.zip").exists()
