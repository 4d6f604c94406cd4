"""The answers of the routes for files and logs, for a sandbox that has no VM to ask."""

import os
import posixpath
from collections.abc import Generator, Iterator
from functools import partial
from typing import Any

from django.conf import settings
from django.http import StreamingHttpResponse
from rest_framework.response import Response

from apps.common.database import in_store
from apps.common.errors import Conflict, Invalid
from apps.common.later import Later
from apps.common.rest import after
from apps.sandboxes import stored_results
from apps.sandboxes.for_guests.guest import LAST_SECOND, MAX_ITEMS
from apps.sandboxes.lookup import wait_for
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import State
from apps.sandboxes.stored_results import Outputs
from cubespec.folder_streams import DATA, FILE, FOLDER, LINK, Record

BYTES = "application/octet-stream"
TEXT = "text/plain; charset=utf-8"
TYPES = {FOLDER: "directory", FILE: "file", LINK: "link"}


def streamed(chunks: Any, content_type: str) -> StreamingHttpResponse:
    """A guest's content must never become a page on the console's origin."""
    headers = {"Content-Security-Policy": "sandbox", "Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    if content_type == BYTES:
        headers["Content-Disposition"] = "attachment"
    return StreamingHttpResponse(chunks, content_type=content_type, headers=headers)


def download(chunks: Generator[bytes], content_type: str = BYTES) -> Later:
    return after(partial(stored_results.from_store, chunks), partial(streamed, content_type=content_type))


def _entries(outputs: Outputs, path: str, depth: int) -> Iterator[dict[str, Any]]:
    """A file's size is counted from its data, after it has been yielded."""
    entry: dict[str, Any] = {}
    path = posixpath.normpath(posixpath.join(outputs.top, path))
    for record in outputs.at(path):
        if record.depth == depth and record.kind in TYPES:
            yield (entry := _entry(record, path))
        elif record.depth == depth and record.kind == DATA and entry:
            entry["size"] += len(record.content)
        elif record.depth > depth == 0:
            return
        elif not record.depth and record.kind in (FILE, LINK):
            raise Invalid({"path": f"{path} is not a folder"})


def _entry(record: Record, top: str) -> dict[str, Any]:
    name, _, link_to = map(os.fsdecode, record.content.partition(b"\0"))
    path = posixpath.join(top, name) if record.depth else top
    return {
        "name": posixpath.basename(path),
        "path": path,
        "type": TYPES[record.kind],
        "size": 0,
        "mode": f"{record.mode & 0o7777:04o}",
        "modified": record.modified if abs(record.modified) < LAST_SECOND else 0,
        "owner": "",
        "group": "",
        "link_to": link_to if record.kind == LINK else None,
        "target": None,
        "attributes": {},
    }


def listing(outputs: Outputs, path: str) -> list[dict[str, Any]]:
    entries = []
    for entry in _entries(outputs, path, 1):
        entries.append(entry)
        if len(entries) > MAX_ITEMS:
            raise Invalid({"path": f"a listing may hold at most {MAX_ITEMS} entries"})
    return entries


def from_outputs(sandbox: Sandbox, operation: str, path: str) -> Later:
    """As the guest would have answered that operation."""
    outputs = Outputs.of(sandbox)

    def contents() -> Generator[bytes]:
        records = outputs.at(path)
        is_file = operation == "read_file"
        yield from stored_results.as_file(records, path) if is_file else stored_results.as_folder(records)

    def description() -> dict[str, Any]:
        if operation == "stat":
            (entry,) = _entries(outputs, path, 0)
            return entry
        return {"results": listing(outputs, path)}

    if operation in ("stat", "list_directory"):
        return after(partial(in_store, description), Response)
    return download(contents())


def has_log(sandbox: Sandbox, source: str) -> bool:
    """Whether the log is to be read from the store, and not from a node."""
    is_away = sandbox.node is None or (sandbox.state == State.PAUSED and not sandbox.node.ready)
    return sandbox.has_results or bool(is_away and sandbox.saved and source != "console")


def log(sandbox: Sandbox, source: str, tail: int | None) -> Later:
    if sandbox.has_results:
        return _log(sandbox.results.filter(name=source).values_list("blob", flat=True).first(), tail)
    assert sandbox.saved
    state = sandbox.saved.state
    digest = state.get("previous_log" if source == "previous" else "log")
    return _log(digest, tail, is_compressed=state["format"] >= 3)


def _log(digest: str | None, tail: int | None, *, is_compressed: bool = True) -> Later:
    def text() -> Generator[bytes]:
        yield stored_results.read_log(digest, tail, is_compressed=is_compressed)

    return download(text(), TEXT)


async def until_uploaded(sandbox: Sandbox) -> None:
    """The log of an evicted sandbox goes to the store with its state."""
    patience = settings.CALL_PATIENCE.total_seconds()
    status = await wait_for(
        sandbox.pk, lambda it: it["state"] != sandbox.state or not it["is_uploading"], patience
    )
    if status["is_uploading"] and status["state"] == sandbox.state:
        raise Conflict(f"The log of sandbox {sandbox.name} is still being uploaded. Try again.")
