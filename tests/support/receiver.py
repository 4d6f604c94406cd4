"""A receiver of webhooks, on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Receiver(ThreadingHTTPServer):
    """It answers with the next of `statuses`, or else 204. On the path `/hang` it does not answer."""

    request_queue_size = 128

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.socket = tls.wrap_socket(self.socket, server_side=True) if tls else self.socket
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received, self.statuses, self.ending = [], [], threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05]).start()
        return self

    def __exit__(self, *_):
        self.ending.set()
        self.shutdown()
        self.server_close()

    def at(self, path):
        return [(headers, body) for where, headers, body in self.received if where == path]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.received.append((self.path, dict(self.headers), body))
        if self.path == "/hang":
            self.server.ending.wait()
            return
        self.send_response(status := self.server.statuses.pop(0) if self.server.statuses else 204)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(b"" if status == 204 else b"<b>no</b>\xff\0" + b"x" * 5000)

    def log_message(self, *_):
        pass
