"""The headers that pass the proxy, in each direction."""

import re
from collections.abc import Iterable

from starlette.requests import HTTPConnection

from apps.ports import access

Headers = list[tuple[bytes, bytes]]

_OF_ONE_HOP = {
    *(b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade", b"expect"),
    *(b"proxy-authenticate", b"proxy-authorization", b"proxy-connection"),
}
_OUR_OWN = {
    b"x-access-token",
    b"x-forwarded-for",
    b"x-forwarded-proto",
    *(it.encode() for it in access.HEADERS),
}
_COOKIE = access.COOKIE.encode() + b"="


def _end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    listed = list(headers)
    named = {
        word.strip().lower() for name, value in listed if name == b"connection" for word in value.split(b",")
    }
    return [
        (name, value) for name, value in listed if name not in _OF_ONE_HOP | (named - {b"content-length"})
    ]


def inwards(caller: HTTPConnection) -> Headers:
    """The guest never sees the token."""
    headers = []
    for name, value in _end_to_end(caller.scope["headers"]):
        if name == b"cookie":
            value = b"; ".join(it for it in map(bytes.strip, value.split(b";")) if not it.startswith(_COOKIE))
        if name not in _OUR_OWN and (value or name != b"cookie"):
            headers.append((name, value))
    scheme = b"https" if caller.scope["scheme"] in ("https", "wss") else b"http"
    forwarded = [(b"x-forwarded-for", caller.client.host.encode())] if caller.client else []
    return [*headers, *forwarded, (b"x-forwarded-proto", scheme)]


def outwards(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    """A guest's cookies hold for its own host name only."""
    listed = list(headers)
    dropped = {
        b"date",
        *([b"content-length"] if any(name == b"transfer-encoding" for name, _ in listed) else []),
    }
    return [
        (name, re.sub(rb"(?i);\s*domain\s*=[^;]*", b"", value) if name == b"set-cookie" else value)
        for name, value in _end_to_end(listed)
        if name not in dropped
    ]
