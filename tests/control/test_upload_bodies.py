"""Uploads give the same files however they are cut into pieces, and none when they are cut short."""

import asyncio
import gzip

import httpx
import pytest

from apps.common.errors import Refusal
from apps.e2b import wire
from apps.e2b.envd.bodies import PIECE, Form, gunzipped

FILES = [('dir/a "é".txt', b"\r\n--almost\r\n" * 9), ("empty", b"")]
REQUEST = httpx.Request("POST", "/", data={"note": "no file"}, files=[("file", it) for it in FILES])


async def pieces(data, size):
    for start in range(0, len(data), size):
        yield data[start : start + size]


async def files_of(chunks):
    form = Form(REQUEST.headers["Content-Type"], chunks)
    return [(name, b"".join([it async for it in form.contents()])) async for name in form.file_names()]


@pytest.mark.parametrize("size", [1, 7, 1 << 20])
def test_any_pieces(size):
    body = REQUEST.read()
    assert asyncio.run(files_of(pieces(body, size))) == FILES
    in_two_members = gzip.compress(body[:50]) + gzip.compress(body[50:])
    assert asyncio.run(files_of(gunzipped(pieces(in_two_members, size)))) == FILES


async def sizes(chunks):
    return [len(it) async for it in chunks]


def test_a_bomb_is_unpacked_a_piece_at_a_time():
    found = asyncio.run(sizes(gunzipped(pieces(gzip.compress(bytes(20 << 20)), 1 << 20))))
    assert (sum(found), max(found)) == (20 << 20, PIECE)


def test_a_body_that_is_cut_short_raises():
    with pytest.raises(Refusal, match="cut short"):
        asyncio.run(files_of(pieces(REQUEST.read()[:-20], 7)))
    with pytest.raises(Refusal, match="cut short"):
        asyncio.run(sizes(gunzipped(pieces(gzip.compress(b"data")[:-1], 7))))


def test_a_boundary_that_is_too_long_is_refused():
    with pytest.raises(Refusal, match="at most 200"):
        Form(f"multipart/form-data; boundary={'b' * 300}", pieces(b"", 1))


def test_a_body_keeps_moving_while_its_sandbox_is_waited_for(monkeypatch):
    monkeypatch.setattr(wire, "READ_AHEAD_SECONDS", 0)
    monkeypatch.setattr(wire, "READ_AHEAD_BYTES", 2)

    async def upload():
        has_moved = asyncio.Event()

        async def chunks():
            for number in range(100):
                if number == 5:
                    has_moved.set()
                yield bytes([number])

        result, body = await wire.reading_ahead(chunks(), has_moved.wait())
        return result, b"".join([it async for it in body])

    assert asyncio.run(upload()) == (True, bytes(range(100)))
