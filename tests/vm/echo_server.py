"""Runs in a guest, and answers with what it was sent. /ws is a websocket, and /cut promises too much."""

import base64
import hashlib
import http.server
import json
import socket


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.path.startswith("/ws"):
            key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
            self.send_response(101)
            for pair in (
                ("Upgrade", "websocket"),
                ("Connection", "Upgrade"),
                ("Sec-WebSocket-Protocol", "chat"),
            ):
                self.send_header(*pair)
            self.send_header(
                "Sec-WebSocket-Accept", base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
            )
            self.end_headers()
            kind, length, *mask = self.rfile.read(6)
            text = (
                bytes(it ^ mask[at % 4] for at, it in enumerate(self.rfile.read(length & 127)))
                + self.path.encode()
            )
            self.wfile.write(bytes([kind, len(text)]) + text + b"\x88\x05\x0f\xa0bye")
        else:
            digest = hashlib.md5(self.rfile.read(int(self.headers.get("Content-Length", 0)))).hexdigest()
            facts = {
                "name": socket.gethostname(),
                "path": self.path,
                "headers": dict(self.headers),
                "md5": digest,
            }
            self.send_response(200)
            self.send_header("Set-Cookie", "a=b; Domain=localhost; Path=/")
            self.send_header(
                "Content-Length", len(body := json.dumps(facts).encode()) + (self.path == "/cut")
            )
            self.end_headers()
            self.wfile.write(body)
        self.close_connection = True

    do_POST = do_GET


http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
