"""The proxy to sandboxes' ports."""

import hashlib
import os
import socket
from pathlib import Path

import httpx
import pytest
from websockets import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.support.waiting import until
from tests.vm.counter import change

SERVER = Path(__file__).with_name("echo_server.py").read_text()
SERVING = {"command": ["python3", "-c", SERVER], "probes": {"readiness": {"tcpSocket": {"port": 8000}}}}


def serving(cluster, **fields):
    sandbox = cluster.reaches(cluster.submit(**SERVING, **fields), "Running", ready=True)
    return sandbox, f"sandboxes/{sandbox['id']}"


def test_only_the_token_opens_a_port_and_the_guest_never_sees_it(cluster):
    _, target = serving(cluster)
    opening = cluster.call("GET", f"{target}/ports/8000/")
    host = {"Host": httpx.URL(opening["url"]).netloc.decode()}
    others = cluster.call("GET", f"sandboxes/{cluster.submit()['id']}/ports/8000/")["token"]
    with httpx.Client(base_url=cluster.url, headers=host, trust_env=False) as browser:
        for path, headers in (("/", {}), ("/admin/", cluster.headers), ("/", {"CubeWeb-Token": others})):
            assert browser.get(path, headers=headers).status_code == 401
        moved = browser.get(f"/page?a=%20&{httpx.URL(opening['link']).query.decode()}")
        assert (moved.status_code, moved.headers["location"]) == (307, "/page?a=%20")
        cookie = {"Cookie": f"mine=1; {moved.headers['set-cookie'].partition(';')[0]}"}
        answer = browser.get("/page", headers=cookie)
        assert opening["token"] not in answer.text
        assert (answer.json()["headers"]["cookie"], answer.headers["set-cookie"]) == ("mine=1", "a=b; Path=/")
        for origin in ("http://8000-other.localhost", "http://[", "null"):
            assert browser.post("/", headers=cookie | {"Origin": origin}).status_code == 401


def test_http_passes_whole_or_fails(cluster):
    _, target = serving(cluster)
    body = os.urandom(3 << 20)
    answer = cluster.visit(target, 8000, "/a%2Fb?c=d", method="POST", content=body).json()
    assert (answer["path"], answer["md5"]) == ("/a%2Fb?c=d", hashlib.md5(body).hexdigest())
    with pytest.raises(httpx.RemoteProtocolError):
        cluster.visit(target, 8000, "/cut")
    assert cluster.visit(target, 9).json()["message"] == "Nothing listens on port 9."


def test_a_websocket_passes_with_its_protocol_and_its_close(cluster):
    opening = cluster.call("GET", f"{serving(cluster)[1]}/ports/8000/")
    link = httpx.URL(opening["link"]).copy_with(scheme="ws", path="/ws")

    def opened(url):
        return connect(
            str(url), sock=socket.create_connection(("127.0.0.1", link.port)), subprotocols=["chat"]
        )

    for message, echo in (("é", "é/ws"), (b"\0", b"\0/ws")):
        with opened(link) as websocket:
            websocket.send(message)
            assert (websocket.subprotocol, websocket.recv()) == ("chat", echo)
            with pytest.raises(ConnectionClosed, match=r"4000.*bye"):
                websocket.recv()
    with pytest.raises(InvalidStatus, match="401"):
        opened(link.copy_with(query=None))


def test_the_name_follows_a_sandbox_and_a_request_wakes_it(cluster):
    sandbox, target = serving(cluster, auto_resume=True)
    change(cluster, sandbox, "pause")
    cluster.said("cordon", sandbox["node"])
    try:
        assert cluster.visit(target, 8000).json()["name"] == sandbox["name"]
    finally:
        cluster.said("uncordon", sandbox["node"])
    assert cluster.get(sandbox)["node"] != sandbox["node"]


def test_a_deployments_name_spreads_over_its_ready_replicas(cluster):
    cluster.call("POST", "deployments/", {"name": "web", "replicas": 0, "sandbox": SERVING})
    assert cluster.visit("deployments/web", 8000).json()["message"] == "The deployment has no ready replica."
    cluster.said("scale", "deploy/web", "--replicas=2")
    cluster.said("rollout", "status", "deploy/web")
    names, seen = {it["name"] for it in cluster.call("GET", "sandboxes/")["results"]}, set()
    until(lambda: seen.add(cluster.visit("deployments/web", 8000).json()["name"]) or seen == names)
    assert cluster.said("url", "deploy/web", 8000).startswith("http://8000-d")
