"""Run as a module on a test's own host: a site on the ports 443, 8443 and, without TLS, 8080.

It answers with digests of the headers, so that no key comes back to the guest.
"""

import base64
import hashlib
import json
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler

from tests.support.internet import Server

WEBSOCKET_SALT = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
released = threading.Event()


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class Site(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def _send(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self._send(200, f"{len(self.rfile.read(int(self.headers['Content-Length'])))} {self._key()}".encode())

    def _key(self):
        return ",".join(map(digest, self.headers.get_all("Authorization", ())))

    def do_GET(self):
        path, _, query = self.path.partition("?")
        if path == "/redirect":
            self._send(302, Location=query)
        elif path == "/stream":  # Its second half comes only once the guest has seen the first.
            self._send(200, b"first\n", **{"Content-Length": 13})
            self.wfile.write(b"second\n" if released.wait(120) else b"timeout")
        elif path == "/release":
            released.set()
            self._send(200)
        elif path == "/large":
            self._send(200, **{"Content-Length": int(query) << 20})
            for _ in range(int(query)):
                self.wfile.write(bytes(1 << 20))
        elif path == "/repo/info/refs":
            self._send(200, f"{self._key().ljust(40, '0')}\trefs/heads/main\n".encode())
        elif path == "/repo/HEAD":
            self._send(200, b"ref: refs/heads/main\n")
        elif self.headers["Upgrade"]:
            accept = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_SALT).encode()).digest()
            self._send(101, Upgrade="websocket", Sec_WebSocket_Accept=base64.b64encode(accept).decode())
            self.wfile.write(self._key().encode() + b" " + self.rfile.readline())
        else:
            at = self.connection.getsockname()[0]
            self._send(200, json.dumps({"key": self._key(), "at": at}).encode())


if __name__ == "__main__":
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sys.argv[1])
    for port in (443, 8443, 8080):
        server = Server(("", port), Site)
        server.handle_error = lambda *_: None
        if port != 8080:
            server.socket = context.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=server.serve_forever, daemon=True).start()
    sys.stdin.read()
