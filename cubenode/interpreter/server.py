"""The routes of E2B's code interpreter."""

import contextlib
import json
import os
import select
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .contexts import Context, Message
from .forkserver import ForkServer

PORT = 49999
LANGUAGES = {"python": "python", "py": "python", "bash": "bash", "sh": "bash"}


class Refusal(Exception):
    pass


class Contexts:
    def __init__(self, forkserver: ForkServer) -> None:
        self.by_id: dict[str, Context] = {}
        self._forkserver = forkserver
        self._defaults: dict[str, str] = {}
        self._turn = threading.Lock()

    def create(self, language: str | None, cwd: str | None = None) -> Context:
        key, cwd = str(uuid.uuid4()), os.path.abspath(cwd or ".")
        if not os.path.isdir(cwd):
            raise Refusal(400, f"The folder {cwd} does not exist.")
        self.by_id[key] = Context(self._forkserver, key, _language(language), cwd)
        return self.by_id[key]

    def default(self, language: str | None) -> Context:
        with self._turn:
            if self._defaults.get(language := _language(language)) not in self.by_id:
                self._defaults[language] = self.create(language).description["id"]
            return self.by_id[self._defaults[language]]

    def find(self, key: str) -> Context:
        if key not in self.by_id:
            raise Refusal(404, f"Context {key} was not found.")
        return self.by_id[key]


def _language(name: str | None) -> str:
    if not (language := LANGUAGES.get((name or "python").lower().strip())):
        raise Refusal(400, f"This template runs python and bash, not {name}.")
    return language


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    contexts: Contexts

    def log_request(self, *_: object, **__: object) -> None:
        pass

    def _answer(self, data: object, status: int = 200) -> None:
        body = json.dumps(data).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _route(self) -> None:
        contexts, self.close_connection = self.contexts, True
        try:
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            match self.command, *self.path.strip("/").split("/"):
                case "GET", "health":
                    self._answer("OK")
                case "POST", "execute":
                    key = body.get("context_id")
                    self._execute(contexts.find(key) if key else contexts.default(body.get("language")), body)
                case "GET", "contexts":
                    self._answer([it.description for it in list(contexts.by_id.values())])
                case "POST", "contexts":
                    self._answer(contexts.create(body.get("language"), body.get("cwd")).description)
                case "POST", "contexts", key, "restart":
                    contexts.find(key).restart()
                    self._answer(None)
                case "DELETE", "contexts", key:
                    contexts.find(key).close()
                    contexts.by_id.pop(key, None)
                    self._answer(None)
                case _:
                    raise Refusal(404, "The code interpreter has no such route.")
        except Refusal as refusal:
            self._answer({"code": refusal.args[0], "message": refusal.args[1]}, refusal.args[0])
        except (ValueError, KeyError, AttributeError) as error:
            self._answer({"code": 400, "message": f"The request is malformed: {error}"}, 400)

    do_GET = do_POST = do_DELETE = _route

    def _execute(self, context: Context, body: Message) -> None:
        request = {name: _variables(body.get(name)) for name in ("env_vars", "sandbox_env")}
        messages = context.run({**request, "code": str(body["code"])}, self._caller_left)
        self.send_response(200)
        self.send_header("Content-Type", "application/x-ndjson")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for message in messages:
            self._send_chunk(json.dumps(message).encode() + b"\n")
        self._send_chunk(b"")

    def _send_chunk(self, data: bytes) -> None:
        with contextlib.suppress(OSError):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def _caller_left(self) -> bool:
        return bool(select.select([self.connection], [], [], 0)[0])


def _variables(given: Message | None) -> dict[str, str]:
    variables = {name: str(value) for name, value in (given or {}).items()}
    if any(not name or "=" in name or "\0" in name + value for name, value in variables.items()):
        raise Refusal(400, "A variable has an empty name, an = in its name, or a NUL character.")
    return variables


def serve(forkserver: ForkServer) -> None:
    Handler.contexts = Contexts(forkserver)
    Handler.contexts.default("python")
    ThreadingHTTPServer(("127.0.0.1", PORT), Handler).serve_forever()
