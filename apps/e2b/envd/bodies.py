"""The bodies of uploads, read as they arrive. One that is cut short raises, and so writes no file."""

import zlib
from collections import deque
from collections.abc import AsyncIterator

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from apps.common.errors import Refusal, TooLarge

PIECE = 1 << 20
MAX_BOUNDARY = 200
MAX_HEADERS = 16 << 10
FILE_FIELD = b"file"


async def gunzipped(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    unpacker = zlib.decompressobj(wbits=31)
    try:
        async for data in chunks:
            while data:
                unpacker = zlib.decompressobj(wbits=31) if unpacker.eof else unpacker
                yield unpacker.decompress(data, PIECE)
                data = unpacker.unused_data if unpacker.eof else unpacker.unconsumed_tail
        yield unpacker.flush()
    except zlib.error as error:
        raise Refusal(f"The body is not gzip: {error}") from None
    if not unpacker.eof:
        raise Refusal("The gzip body is cut short.")


class Form:
    """Read each file's contents before asking for the next."""

    def __init__(self, content_type: str, chunks: AsyncIterator[bytes]) -> None:
        if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
            raise Refusal("The form has no boundary.")
        if len(boundary) > MAX_BOUNDARY:
            raise TooLarge({"": f"A form's boundary may have at most {MAX_BOUNDARY} characters."})
        self._chunks, self._headers = chunks, bytearray()
        self._parsed: deque[tuple[str, bytes]] = deque()
        self._parser = MultipartParser(
            boundary,
            {
                "on_header_field": self._on_header,
                "on_header_value": self._on_header,
                "on_header_end": lambda: self._headers.extend(b"\n"),
                "on_headers_finished": self._on_headers_finished,
                "on_part_data": lambda data, start, end: self._parsed.append(("data", data[start:end])),
                "on_part_end": lambda: self._parsed.append(("part_end", b"")),
                "on_end": lambda: self._parsed.append(("end", b"")),
            },
        )

    def _on_header(self, data: bytes, start: int, end: int) -> None:
        self._headers += data[start:end]
        if len(self._headers) > MAX_HEADERS:
            raise TooLarge({"": "The headers of a part are too long."})

    def _on_headers_finished(self) -> None:
        lines = [
            bytes(it) for it in self._headers.split(b"\n") if it.lower().startswith(b"content-disposition")
        ]
        options = parse_options_header(b"".join(lines[:1]))[1]
        if (name := options.get(b"filename", b"")) or options.get(b"name") == FILE_FIELD:
            self._parsed.append(("file", name))
        self._headers.clear()

    async def _next(self) -> tuple[str, bytes]:
        while not self._parsed:
            if (chunk := await anext(self._chunks, None)) is None:
                raise Refusal("The form is cut short.")
            try:
                self._parser.write(chunk)
            except FormParserError as error:
                raise Refusal(f"The form is malformed: {error}") from None
        return self._parsed.popleft()

    async def file_names(self) -> AsyncIterator[str]:
        """A part called `file` counts even without one, and then its name is empty."""
        while (parsed := await self._next())[0] != "end":
            if parsed[0] == "file":
                # Clients escape these three, as browsers do.
                name = parsed[1].replace(b"%22", b'"').replace(b"%0A", b"\n").replace(b"%0D", b"\r")
                yield name.decode(errors="replace")

    async def contents(self) -> AsyncIterator[bytes]:
        while (parsed := await self._next())[0] == "data":
            yield parsed[1]
