"""Uploads and downloads, by access token or by signed URL."""

import base64
import hashlib
import hmac
import time
from collections.abc import AsyncIterator

from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import Response

from apps.common.database import in_database
from apps.common.errors import Refusal, parse
from apps.e2b import downloads
from apps.e2b.describing import ACCESS, Json
from apps.e2b.envd import bodies
from apps.e2b.envd.call import Call
from apps.e2b.envd.connect import as_text
from apps.e2b.envd.filesystem import METADATA, AtPath, metadata_of
from apps.e2b.wire import read_query, reading_ahead
from apps.ports import grants
from apps.sandboxes.for_guests import guest

METADATA_HEADER = "x-metadata-"


class FileQuery(AtPath):
    username: str = ""
    signature: str = ""
    signature_expiration: str = ""


class Signed(BaseModel):
    path: str = ""
    username: str = ""
    signature: str
    signature_expiration: int | None = None


def _signed(request: Request, url: Signed) -> Call | None:
    """A signed URL does not name its sandbox, so each one's token is tried."""
    ending = "" if url.signature_expiration is None else f":{url.signature_expiration}"
    given = url.signature.replace(" ", "+").encode(errors="replace")
    operation = "write" if request.method == "POST" else "read"
    for sandbox_id, token in grants.tokens_of_sandboxes(ACCESS):
        text = f"{url.path}:{operation}:{url.username}:{token}{ending}"
        digest = hashlib.sha256(text.encode(errors="replace")).digest()
        if hmac.compare_digest(b"v1_" + base64.b64encode(digest).rstrip(b"="), given):
            actor = grants.admit(token, sandbox_id, ACCESS)
            return Call(request, sandbox_id, actor) if actor else None
    return None


async def signed_call(request: Request) -> Call:
    if "signature" not in request.query_params:
        raise Refusal("missing signature query parameter", status=401)
    url = read_query(Signed, request)
    if not (call := await in_database(_signed, request, url)):
        raise Refusal("invalid signature", status=401)
    if url.signature_expiration is not None and url.signature_expiration < time.time():
        raise Refusal("signature is already expired", status=401)
    call.user = url.username or None  # Only what is signed counts.
    return call


def _path_in(request: Request) -> str:
    """A link gets passed around, and others may add to its query."""
    if "x-access-token" in request.headers:
        return read_query(FileQuery, request).path
    return parse(AtPath, {"path": request.query_params.get("path", "")}).path


async def download(call: Call) -> Response:
    request, path = call.request, _path_in(call.request)
    begun = await call.start_when_running(
        "read_file", audited={"path": path}, path=path, part=downloads.part_of(request)
    )
    return downloads.answer(request, path, *begun)


async def upload(call: Call) -> Response:
    request, path = call.request, _path_in(call.request)
    chunks: AsyncIterator[bytes] = request.stream()
    if encoding := request.headers.get("content-encoding", "").lower().removeprefix("identity"):
        if encoding != "gzip":
            raise Refusal(f"A body may be plain or gzip, not {encoding[:20]}.")
        chunks = bodies.gunzipped(chunks)
    written: list[Json] = []
    if (content_type := request.headers.get("content-type", "")).startswith("multipart/form-data"):
        form = bodies.Form(content_type, chunks)
        async for name in form.file_names():
            if path and written:
                raise Refusal("With a path, the form may hold one file.")
            if not (path or name):
                raise Refusal("A part of the form has no file name, and the URL has no path.")
            written.append(await _write(call, path or parse(AtPath, {"path": name}).path, form.contents()))
    elif path:
        written.append(await _write(call, path, chunks))
    if not written:
        raise Refusal("Give a path, or a form with files.")
    return Response(b"[" + b",".join(map(as_text, written)) + b"]", media_type="application/json")


async def _write(call: Call, path: str, chunks: AsyncIterator[bytes]) -> Json:
    attributes = {
        METADATA + name.removeprefix(METADATA_HEADER): value
        for name, value in call.request.headers.items()
        if name.startswith(METADATA_HEADER)
    }
    starting = call.start_when_running("write_file", audited={"path": path}, path=path, attributes=attributes)
    (stream, _), chunks = await reading_ahead(chunks, starting)
    entry = guest.checked(guest.FileEntry, await guest.feed(stream, chunks))
    metadata = {"metadata": found} if (found := metadata_of(entry)) else {}  # Older SDKs fail on the key.
    return {"name": entry.name, "path": entry.path, "type": "file", **metadata}
