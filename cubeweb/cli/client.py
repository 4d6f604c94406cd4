"""The REST API, as the command line calls it."""

import contextlib
import json
import os
import sys
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

import httpx

from cubeweb import env_file
from cubeweb.cli.errors import CommandError
from cubeweb.cli.text import printable
from cubeweb.home import Home

LONG_POLL_SECONDS = 20
CREATE_ATTEMPTS = 3
JUST_CREATED_SECONDS = 60
BRIEF_WAITS = ("Throttled", "Resuming", "Paused", "RolledBack", "Snapshotting")

Object = dict[str, Any]


def path_of(collection: str, name: object, *rest: str) -> str:
    # Dots are escaped too, or `..` would be read as a step up.
    return "/".join([collection, quote(os.fsencode(str(name)), safe="").replace(".", "%2E"), *rest, ""])


def sandbox_path(name: str, *rest: str) -> str:
    """Accepts kubectl's `pod/NAME`."""
    return path_of("sandboxes", name.rpartition("/")[2], *rest)


def stored_login() -> dict[str, str]:
    try:
        return dict(json.loads(Home.current().login.read_bytes()))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError) as error:
        raise CommandError(
            f"Cannot read {Home.current().login}: {error}. Remove it and log in again."
        ) from None


def stored_credentials() -> Mapping[str, str]:
    """What a client uses when the environment names no cluster."""
    return stored_login() or env_file.read(Home.current())


class Client:
    def __init__(self, project: str | None = None, known: Mapping[str, str] | None = None) -> None:
        known = known or (os.environ if "CUBEWEB_URL" in os.environ else stored_credentials())
        self.url, self.token = (
            known.get("CUBEWEB_URL", "").rstrip("/"),
            known.get("CUBEWEB_TOKEN", "").strip(),
        )
        if not self.url or not self.token:
            raise CommandError(
                "No cluster is known. Start one with `scripts/up` and source the file that it names, "
                "run `cubeweb auth login URL`, or set CUBEWEB_URL and CUBEWEB_TOKEN."
            )
        try:
            address = httpx.URL(self.url)
        except httpx.InvalidURL as error:
            raise CommandError(f"CUBEWEB_URL is not a URL: {error}") from None
        if address.scheme not in ("http", "https") or not address.host:
            raise CommandError("CUBEWEB_URL must look like http://127.0.0.1:8000")
        if not (self.token.isascii() and self.token.isprintable()):
            raise CommandError("CUBEWEB_TOKEN is not a token.")
        self.project = project
        self.headers = {"Authorization": f"Bearer {self.token}"}
        self.is_local = address.host in ("localhost", "127.0.0.1", "::1")
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1/",
            headers=self.headers,
            timeout=httpx.Timeout(None, connect=10),
            trust_env=not self.is_local,
            verify=self.url.startswith("https://"),  # Loading the certificates is slow.
        )

    @contextlib.contextmanager
    def stream(
        self,
        method: str,
        path: str,
        /,
        content: Iterable[bytes] | bytes | None = None,
        headers: dict[str, str] | None = None,
        **query: Any,
    ) -> Iterator[httpx.Response]:
        given = {
            name: value for name, value in ({"project": self.project} | query).items() if value is not None
        }
        try:
            with self._http.stream(method, path, content=content, headers=headers, params=given) as response:
                if not response.is_success:
                    raise _refusal(response)
                yield response
        except httpx.ConnectError:
            if env_file.is_left_behind(home := Home.current(), self.url):
                message = (
                    f"In {home.path}, no cluster is running. Start it with `scripts/up` or `cubeweb up`."
                )
                raise CommandError(message, code="unreachable") from None
            raise CommandError(
                f"Nothing answers at {self.url}. Is the cluster up?", code="unreachable"
            ) from None
        except httpx.HTTPError as error:
            raise CommandError(f"The connection to {self.url} broke: {error}", code="unreachable") from None
        except UnicodeError:
            raise CommandError("A name or a path is not valid UTF-8.") from None

    def call(self, method: str, path: str, /, body: Object | None = None, **options: Any) -> Any:
        if body is not None:
            options["content"] = json.dumps(body).encode()
        with self.stream(method, path, **options) as response:
            return json.loads(response.read() or "null")

    def list(self, path: str, /, **query: Any) -> list[Object]:
        found, cursor = [], None
        while True:
            page = self.call("GET", path, limit=1000, cursor=cursor, **query)
            found += page["results"]
            if not page.get("next"):
                return found
            cursor = httpx.URL(page["next"]).params["cursor"]

    def own_project(self) -> str:
        return self.project or str(self.call("GET", "whoami/")["project"])

    def create_sandbox(self, body: Object) -> Object:
        """Retried under one key, so a broken connection neither loses a sandbox nor makes two."""
        headers = {"Idempotency-Key": str(uuid.uuid4())}
        for attempt in range(1, CREATE_ATTEMPTS + 1):
            try:
                sandbox: Object = self.call("POST", "sandboxes/", body, headers=headers)
                break
            except CommandError as error:
                if error.code != "unreachable" or attempt == CREATE_ATTEMPTS:
                    raise
        return sandbox

    def started(self, sandbox: Object, seconds: float | None = None) -> Object:
        """Wait until a sandbox has started or failed to, and meanwhile say why it waits."""
        began, said = time.monotonic(), ""
        deadline = began + (seconds if seconds is not None else float("inf"))
        while sandbox["state"] in ("Pending", "Starting", "Pausing"):
            why = _why_waiting(sandbox)
            if (left := deadline - time.monotonic()) <= 0:
                raise CommandError(f"Sandbox {sandbox['name']} is still {sandbox['state']}. {why}".strip())
            if why and why != said and sandbox["reason"] not in BRIEF_WAITS:
                print(printable(f"Waiting: {(said := why)}"), file=sys.stderr)
            seen, sandbox = sandbox["version"], self.changed(sandbox, left)
            if sandbox["version"] == seen and left > LONG_POLL_SECONDS and sys.stderr.isatty():
                print(_reminder(sandbox, time.monotonic() - began), file=sys.stderr)
        return sandbox

    def carried_on(self, sandbox: Object, seconds: float | None) -> None:
        """Wait until a sandbox runs from its saved state."""
        if (sandbox := self.started(sandbox, seconds))["state"] in ("Paused", "Deleted"):
            raise CommandError(f"Sandbox {sandbox['name']} is {sandbox['state']}. {sandbox['message']}")

    def changed(self, sandbox: Object, seconds: float = LONG_POLL_SECONDS) -> Object:
        """The sandbox after its next change, or after a while without one."""
        query = {"after_version": sandbox["version"], "timeout": min(seconds, LONG_POLL_SECONDS)}
        return dict(self.call("GET", path_of("sandboxes", sandbox["id"]), **query))

    def started_by_name(self, name: str) -> Object:
        """Waits a while for a sandbox that was just created."""
        return self.started(self.call("GET", sandbox_path(name)), JUST_CREATED_SECONDS)


def _why_waiting(sandbox: Object) -> str:
    suggestion = f" Suggestion: {sandbox['suggestion']}" if sandbox["suggestion"] else ""
    return f"{sandbox['message']}{suggestion}".strip()


def _reminder(sandbox: Object, seconds: float) -> str:
    cause = " A node boots a template once for each size." if sandbox["state"] == "Starting" else ""
    return f"Still {sandbox['state']} after {seconds:.0f} s.{cause}"


def _refusal(response: httpx.Response) -> CommandError:
    try:
        error = json.loads(response.read())
        return CommandError(error["message"], code=error["code"])
    except (ValueError, KeyError, TypeError):
        return CommandError(f"The cluster answered {response.status_code} {response.reason_phrase}.")
