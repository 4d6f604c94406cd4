"""The proxy to sandboxes' ports."""

import hashlib
import os
import socket

import httpx
import pytest
from websockets import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.support.waiting import until
from tests.vm.counter import change

# Answers with what it was sent. On /ws it is a websocket that echoes one short message, and on /cut it lies.
SERVER = r"""
import base64, hashlib, http.server, json, socket
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        if self.path.startswith("/ws"):
            key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
            self.send_response(101)
            for pair in (("Upgrade", "websocket"), ("Connection", "Upgrade"), ("Sec-WebSocket-Protocol", "chat")):
                self.send_header(*pair)
            self.send_header("Sec-WebSocket-Accept", base64.b64encode(hashlib.sha1(key.encode()).digest()).decode())
            self.end_headers()
            kind, length, *mask = self.rfile.read(6)
            text = bytes(it ^ mask[at % 4] for at, it in enumerate(self.rfile.read(length & 127))) + self.path.encode()
            self.wfile.write(bytes([kind, len(text)]) + text + b"\x88\x05\x0f\xa0bye")
        else:
            digest = hashlib.md5(self.rfile.read(int(self.headers.get("Content-Length", 0)))).hexdigest()
            facts = {"name": socket.gethostname(), "path": self.path, "headers": dict(self.headers), "md5": digest}
            self.send_response(200)
            self.send_header("Set-Cookie", "a=b; Domain=localhost; Path=/")
            self.send_header("Content-Length", len(body := json.dumps(facts).encode()) + (self.path == "/cut"))
            self.end_headers()
            self.wfile.write(body)
        self.close_connection = True
    do_POST = do_GET
http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
"""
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
        assert (
            browser.post("/", headers=cookie | {"Origin": "http://8000-other.localhost"}).status_code == 401
        )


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
