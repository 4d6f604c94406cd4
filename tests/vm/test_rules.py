"""Keys that a node adds to its guests' requests. Every host is in a namespace that these tests made."""

import json
import os
import secrets
import shutil
import subprocess
import sys

import pytest
import zstandard

from cubenode.host.part_cache import SKIPPED_FRAME
from cubeweb import env_file
from cubeweb.home import Home
from tests.support.cluster import Cluster
from tests.support.internet import OTHER, PUBLIC, World
from tests.support.tls_site import digest
from tests.support.waiting import until

KEY = f"sk-{secrets.token_hex(16)}"
HEADERS = {"Authorization": "Bearer ${secret:api}"}
SENT = digest(f"Bearer {KEY}")
WEBSOCKET = """
import socket, ssl, urllib.request
print(urllib.request.urlopen("https://public.test/").read().decode())
own = socket.create_connection(("public.test", 443))
own = ssl.create_default_context().wrap_socket(own, server_hostname="public.test")
own.sendall(b"GET / HTTP/1.1\\r\\nHost: public.test\\r\\n")
own.sendall(b"Connection: Upgrade\\r\\nUpgrade: websocket\\r\\nSec-WebSocket-Key: a\\r\\n\\r\\n")
answer = own.makefile("rb")
while answer.readline().strip(): pass
own.sendall(b"not HTTP\\n")
print(answer.readline().decode())
"""


def expanded(stored):
    """A part of a saved state begins with a frame that names it, and is compressed."""
    content = stored.read_bytes()
    if not content.startswith(SKIPPED_FRAME):
        return content
    return zstandard.ZstdDecompressor().stream_reader(content, read_across_frames=True).read()


@pytest.fixture(scope="module")
def own_cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rules")
    with World(folder) as world, Cluster(folder / "cluster/home", inside=world.as_user) as cluster:
        cluster.world = world
        yield cluster


@pytest.fixture
def cluster(own_cluster):
    own_cluster.api.delete("secrets/api/")
    own_cluster.said("create", "secret", "generic", "api", "--from-file=key=-", stdin=f"{KEY}\n".encode())
    yield own_cluster
    own_cluster.delete_all()


def ruled(cluster, *hosts, **policy):
    return cluster.create(network={"rules": [{"host": it, "headers": HEADERS} for it in hosts], **policy})


def hosts_of(cluster, sandbox):
    listed = cluster.call("GET", f"sandboxes/{sandbox['id']}/hosts/")["results"]
    return {(it["host"], it["refused"]) for it in listed}


def test_a_key_goes_to_its_host_only_and_never_into_the_guest(cluster):
    marker = f"marker-{secrets.token_hex(16)}"
    sandbox = ruled(cluster, "public.test", "forged.test", "sneaky.public.test")
    cluster.shell(sandbox, f"echo {marker} > /dev/shm/marker")
    requests = f"""
        c() {{ curl -s -H 'Authorization: Bearer placeholder' "$@"; echo; }}
        c https://public.test/ -w ' ' https://public.test/
        c --resolve public.test:443:{OTHER} https://public.test/
        c -d 12345 -H 'Expect: 100-continue' https://public.test/
        c -k https://other.test/
        c -k -H 'Host: public.test' https://other.test/
        c -k https://public.test:8443/
        c -kL --location-trusted 'https://public.test/redirect?https://other.test/'
        c -w '%{{http_code}}' https://other.test/
        for more in '-H Host:other.test' '--request-target https://other.test/' '-X TRACE'; do
            c -o /dev/null -w '%{{http_code}}' $more https://public.test/
        done
        c https://forged.test/ | head -1
        c -k -w '%{{http_code}}' https://10.77.0.10/  # Before a lookup gives this address a name.
        c https://sneaky.public.test/ | head -1
        curl -sN https://public.test/stream | {{ head -1; curl -s https://public.test/release; cat; }}
        git ls-remote https://public.test/repo main | cut -c-16
    """

    def site(key, at):
        return json.dumps({"key": key, "at": at})

    plain = digest("Bearer placeholder")
    lines = cluster.shell(sandbox, requests, timeout=170).split("\n")
    assert lines[:11] == [
        f"{site(SENT, PUBLIC)} {site(SENT, PUBLIC)} ",
        site(SENT, PUBLIC),
        f"5 {SENT}",
        site(plain, OTHER),
        site(plain, OTHER),
        site(plain, PUBLIC),
        site(plain, OTHER),
        "000",  # It is not intercepted, so the guest sees the site's own certificate.
        *("421", "421", "405"),
    ]
    assert "certificate is not valid for 'forged.test'" in lines[11]
    assert lines[12] == "000"
    assert lines[13].endswith("does not allow it")
    assert lines[14:] == ["first", "second", SENT]
    said = cluster.execute(sandbox, "python3", "-c", WEBSOCKET)
    assert said["stdout"].split("\n")[:2] == [site(SENT, PUBLIC), f"{SENT} not HTTP"], said
    seen = {("public.test", False), ("other.test", False), ("sneaky.public.test", True), ("10.77.0.10", True)}
    until(lambda: hosts_of(cluster, sandbox) >= seen)

    cluster.said("pause", sandbox["id"])
    states = [expanded(it) for it in cluster.home.glob("control/states/*/*")]
    assert any(marker.encode() in it for it in states), "the search cannot find what the guest does hold"
    assert not any(KEY.encode() in it for it in states)
    assert subprocess.run(["grep", "-rqF", KEY, cluster.home]).returncode == 1
    assert KEY not in cluster.log

    cluster.said("resume", sandbox["id"])
    cluster.call("PUT", "secrets/api/", {"values": {"key": "second"}})
    assert cluster.shell(sandbox, "curl -s https://public.test/") == site(digest("Bearer second"), PUBLIC)
    cluster.call("DELETE", "secrets/api/")
    until(
        lambda: cluster.shell(sandbox, "curl -s https://public.test/").endswith("Secret/api does not exist.")
    )


def test_a_rule_allows_nothing_and_the_page_lists_what_was_refused(cluster):
    sandbox = cluster.create(network={"allow": ["other.test"]})
    cluster.shell(sandbox, f"curl -s other.test; curl -s {PUBLIC}; curl -s public.test; true")
    until(
        lambda: hosts_of(cluster, sandbox) == {("other.test", False), (PUBLIC, True), ("public.test", True)}
    )
    assert "refused" in cluster.said("describe", "sandbox", sandbox["id"])
    header = "--header=public.test=Authorization: Bearer ${secret:api}"
    fetch = f"curl -s --resolve public.test:443:{OTHER} https://public.test/"
    cluster.said("network", sandbox["id"], "--allow=other.test", header)
    assert cluster.shell(sandbox, fetch).endswith("policy does not allow it")
    cluster.said("network", sandbox["id"], "--allow=public.test", header)
    assert SENT in cluster.shell(sandbox, fetch)
    cluster.worker("node-1").kill()
    until(
        lambda: (
            SENT in cluster.api.post(f"sandboxes/{sandbox['id']}/exec/", json={"command": fetch.split()}).text
        )
    )


SDK_SCRIPT = """
from e2b import Sandbox, Secret
made = Secret.create("OPENAI_KEY", "one", {"team": "a"})
rules = {"*.public.test": [{"transform": {"headers": {"Authorization": f"Bearer {Secret.fill(made)}"}}}]}
sandbox = Sandbox.create(network={"rules": rules})
fetch = "python3 -c 'import pip._vendor.requests as r; print(r.get(\\"https://index.public.test/\\").text)'"
print(sandbox.commands.run(fetch).stdout, end="")
assert Secret.update("openai_key", "two").version == 2
print(sandbox.commands.run(fetch).stdout, end="")
assert Secret.get_info(made.secret_id).metadata == {"team": "a"}
assert "openai_key" in [it.name for it in Secret.list().next_items()]
assert (Secret.destroy("openai_key"), Secret.exists("openai_key")) == (True, False)
"""


@pytest.mark.long
def test_the_sdk_makes_secrets_and_rules(cluster):
    command = [*cluster.world.as_user, sys.executable, "-c", SDK_SCRIPT]
    env = env_file.read(Home(cluster.home)) | {"PATH": os.environ["PATH"], "NO_PROXY": "127.0.0.1"}
    answers = subprocess.check_output(command, env=env, text=True).splitlines()
    assert [json.loads(it)["key"] for it in answers] == [digest("Bearer one"), digest("Bearer two")]


@pytest.mark.long
def test_node_js_trusts_the_authority(cluster):
    sandbox = ruled(cluster, "public.test")
    program = os.path.realpath(shutil.which("node"))
    listed = subprocess.check_output(["ldd", program], text=True).split()
    libraries = [
        it
        for it in listed
        if it.startswith("/")
        and not os.path.basename(it).startswith(("libc.", "ld-", "libm.", "libdl.", "libpthread."))
    ]
    for path in (program, *libraries):
        with open(path, "rb") as file:
            target = {"path": f"/tmp/{os.path.basename(path)}"}
            cluster.api.put(
                f"sandboxes/{sandbox['id']}/files/", params=target, content=file.read()
            ).raise_for_status()
    script = "fetch('https://public.test/').then(it => it.text()).then(console.log)"
    assert SENT in cluster.shell(
        sandbox, f'chmod +x /tmp/node; LD_LIBRARY_PATH=/tmp /tmp/node -e "{script}"', user="root"
    )
