"""A guest's file as an HTTP answer, whole or in part."""

import re
from collections.abc import AsyncIterator
from typing import Annotated
from urllib.parse import quote

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from apps.sandboxes.for_guests import guest
from apps.sandboxes.for_guests.guest import Amount
from cubespec.streams import Event, Stream, garbled

ONE_RANGE = re.compile(r"bytes=([0-9]{0,18})-([0-9]{0,18})", re.IGNORECASE)
# A guest's content must never become a page on the console's origin.
NO_PAGE = {
    "Content-Security-Policy": "sandbox",
    "Content-Type": "application/octet-stream",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Extent(BaseModel):
    size: Amount
    offset: Amount
    length: Amount
    is_part: bool
    version: Annotated[str, Field(pattern=r"^[0-9a-f-]{1,80}$")]


def part_of(request: Request) -> Event:
    """For the agent, as the bounds of a slice. HTTP lets us send it all for any but one valid range."""
    match = ONE_RANGE.fullmatch(request.headers.get("range", "")) if request.method == "GET" else None
    first, last = (int(it) if it else None for it in match.groups()) if match else (None, None)
    if first is not None and (last is None or first <= last):
        bounds = [first, None if last is None else last + 1]
    elif first is None and last is not None:
        bounds = [-last, None if last else 0]
    else:
        return {}
    version = request.headers.get("if-range")
    return {"bounds": bounds, "of_version": version and version.strip('"')[:100]}


def answer(request: Request, path: str, stream: Stream, opened: Event) -> Response:
    name = quote(path.rpartition("/")[2], errors="replace")
    headers = NO_PAGE | {"Content-Disposition": f"attachment; filename*=UTF-8''{name}"}
    status, chunks = 200, guest.output_until_done(stream)
    # A file in /proc has no length until it is read, and the first release's agent states none.
    if "length" in opened:
        extent = guest.checked(Extent, opened)
        if extent.is_part and not extent.length:
            stream.close()
            return Response(status_code=416, headers={"Content-Range": f"bytes */{extent.size}"})
        chunks = _exactly(extent.length, chunks)
        headers |= {
            "Content-Length": str(extent.length),
            "Accept-Ranges": "bytes",
            "ETag": f'"{extent.version}"',
        }
        if extent.is_part:
            status, last = 206, extent.offset + extent.length - 1
            headers["Content-Range"] = f"bytes {extent.offset}-{last}/{extent.size}"
    if request.method == "HEAD":
        stream.close()
        return StreamingResponse((), headers=headers)  # A plain response would state a length of 0.
    return StreamingResponse(chunks, status, headers)


async def _exactly(length: int, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    async for chunk in chunks:
        if (length := length - len(chunk)) < 0:
            break
        yield chunk
    if length:
        raise garbled("a file of another length than it stated")
