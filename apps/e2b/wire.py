"""How the SDK's requests are read, and how it must be told of an error."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from typing import Annotated, Any, TypeVar

from django.conf import settings
from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from apps.common.errors import Model, Refusal, TooLarge, parse
from apps.common.rest import read_json
from cubespec.fields import MAX_SECONDS

ENVD_VERSION = "0.6.4"  # The SDK turns features on by this.
ENVD_PORT = 49983
READ_AHEAD_SECONDS = 10
READ_AHEAD_BYTES = 512 << 10

T = TypeVar("T")
Timeout = Annotated[int, Field(ge=0, le=MAX_SECONDS)]


class Wire(BaseModel):
    """An unknown field is refused by its name, since its sender would believe that it took effect."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _without_unknown_nulls(cls, data: Any) -> Any:
        """A null asks for nothing, and a newer SDK may send one for each option that was not used."""
        if not isinstance(data, dict) or None not in data.values():
            return data
        known = {it for name, field in cls.model_fields.items() for it in (name, field.alias)}
        return {name: value for name, value in data.items() if value is not None or name in known}


class NotOffered(Refusal):
    status, code = 501, "unimplemented"

    def __init__(self, feature: str, instead: str = "") -> None:
        super().__init__(f"CubeWeb does not offer {feature}. {instead}".strip())


class ComeBackLater(Refusal):
    """The SDK tries again only if its time limit leaves room for that, and otherwise shows the message."""

    status, code = 503, "unavailable"


def patience() -> float:
    return settings.CALL_PATIENCE.total_seconds()


def error_response(refusal: Refusal) -> Response:
    """The SDK would repeat a create after any 502, 503 or 504."""
    headers = {"Retry-After": "30"} if isinstance(refusal, ComeBackLater) else {"Should-Retry": "false"}
    message = refusal.message.encode(errors="replace").decode()
    return JSONResponse({"code": refusal.status, "message": message}, refusal.status, headers)


async def read_bytes(request: Request, limit: int = 0) -> bytes:
    data, limit = bytearray(), limit or settings.MAX_BODY_BYTES
    async for chunk in request.stream():
        data += chunk
        if len(data) > limit:
            raise TooLarge({"": f"The request's body is larger than the limit of {limit >> 20} MiB."})
    return bytes(data)


async def reading_ahead(chunks: AsyncIterator[bytes], work: Awaitable[T]) -> tuple[T, AsyncIterator[bytes]]:
    """The work's result, and the whole body. The SDK drops a connection that takes no byte for 30 s."""
    working, early = asyncio.ensure_future(work), bytearray()
    try:
        while not (await asyncio.wait([working], timeout=READ_AHEAD_SECONDS))[0]:
            enough = len(early) + READ_AHEAD_BYTES
            while len(early) < enough and (chunk := await anext(chunks, None)) is not None:
                early += chunk
    finally:
        working.cancel()

    async def whole() -> AsyncIterator[bytes]:
        if early:
            yield bytes(early)
        async for chunk in chunks:
            yield chunk

    return working.result(), whole()


async def read_body(model: type[Model], request: Request) -> Model:
    return parse(model, read_json(await read_bytes(request) or b"{}"))


def read_query(model: type[Model], request: Request) -> Model:
    return parse(model, dict[str, Any](request.query_params))
