"""The Connect protocol, with JSON only."""

import asyncio
import json
import struct
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Any

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from apps.common.errors import Model, Refusal, TooLarge, parse, refusal_for
from apps.common.rest import read_json
from apps.e2b.describing import Json
from apps.e2b.envd.call import Call
from apps.e2b.wire import NotOffered, read_bytes
from cubespec.streams import StreamError

ENVELOPE = struct.Struct("!BI")
END_OF_STREAM = 2
MAX_MESSAGE = 32 << 20
KEEPALIVE_SECONDS = 20
CODES = {
    400: "invalid_argument",
    401: "unauthenticated",
    404: "not_found",
    409: "already_exists",
    413: "resource_exhausted",
    429: "resource_exhausted",
    501: "unimplemented",
    502: "unavailable",
    503: "unavailable",
    504: "deadline_exceeded",
}

Method = Callable[[Call], Awaitable[Response]]


def _error(error: Refusal | StreamError) -> tuple[int, Json]:
    refusal = refusal_for(error)
    status = 503 if refusal.code in ("paused", "not_running") else refusal.status
    return status, {"code": CODES.get(status, "internal"), "message": refusal.message}


def as_text(data: Json) -> bytes:
    """A guest's file names need not be UTF-8."""
    return json.dumps(data, ensure_ascii=False).encode(errors="replace")


def _enveloped(data: Json, flags: int = 0) -> bytes:
    return ENVELOPE.pack(flags, len(text := as_text(data))) + text


def _require_json(request: Request) -> None:
    if "json" not in request.headers.get("content-type", ""):
        raise NotOffered("Connect calls in binary protobuf", "Send JSON, as the SDK does.")


async def messages_of(request: Request) -> AsyncIterator[Any]:
    buffer = bytearray()
    async for chunk in request.stream():
        buffer += chunk
        while len(buffer) >= ENVELOPE.size:
            flags, length = ENVELOPE.unpack_from(buffer)
            if flags:
                raise Refusal("A message must be plain JSON.")
            if length > MAX_MESSAGE:
                raise TooLarge({"": f"A message may hold at most {MAX_MESSAGE >> 20} MiB."})
            if len(buffer) < (end := ENVELOPE.size + length):
                break
            yield read_json(bytes(buffer[ENVELOPE.size : end]))
            del buffer[:end]
    if buffer:
        raise Refusal("The request ended in the middle of a message.")


def unary(model: type[Model], handler: Callable[[Call, Model], Awaitable[Json]]) -> Method:
    async def method(call: Call) -> Response:
        _require_json(call.request)
        try:
            request = parse(model, read_json(await read_bytes(call.request, MAX_MESSAGE) or b"{}"))
            status, answer = 200, await handler(call, request)
        except (Refusal, StreamError) as error:
            status, answer = _error(error)
        return Response(as_text(answer), status, media_type="application/json")

    return method


def from_a_stream(handler: Callable[[Call, AsyncIterator[Any]], Awaitable[Json]]) -> Method:
    async def method(call: Call) -> Response:
        _require_json(call.request)
        try:
            body = _enveloped(await handler(call, messages_of(call.request))) + _enveloped({}, END_OF_STREAM)
        except (Refusal, StreamError) as error:
            body = _enveloped({"error": _error(error)[1]}, END_OF_STREAM)
        return Response(body, media_type="application/connect+json")

    return method


def streaming(
    model: type[Model], handler: Callable[[Call, Model], AsyncGenerator[Json]], keepalive: Json
) -> Method:
    async def method(call: Call) -> Response:
        _require_json(call.request)
        requests = []
        async for message in messages_of(call.request):
            requests.append(message)
            if len(requests) > 1:
                raise Refusal("This call takes one message.")

        async def frames() -> AsyncIterator[bytes]:
            has_begun = False
            try:
                async for answer in _kept_alive(
                    handler(call, parse(model, next(iter(requests), None))), keepalive
                ):
                    has_begun = True
                    yield _enveloped(answer)
                yield _enveloped({}, END_OF_STREAM)
            except (Refusal, StreamError) as error:
                if has_begun and await call.has_ended():
                    raise  # Only for a broken connection does every SDK say that the sandbox was killed.
                yield _enveloped({"error": _error(error)[1]}, END_OF_STREAM)

        return StreamingResponse(
            frames(), media_type="application/connect+json", headers={"X-Accel-Buffering": "no"}
        )

    return method


async def _kept_alive(answers: AsyncGenerator[Json], keepalive: Json) -> AsyncIterator[Json]:
    """The SDK takes the first answer for the start, whatever it is."""
    yield await anext(answers)
    while True:
        coming = asyncio.ensure_future(anext(answers, None))
        try:
            while not (await asyncio.wait([coming], timeout=KEEPALIVE_SECONDS))[0]:
                yield keepalive
        finally:
            coming.cancel()
        if (answer := coming.result()) is None:
            return
        yield answer
