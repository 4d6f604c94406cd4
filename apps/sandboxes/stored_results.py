"""Reads the logs and outputs that the store has of a sandbox. Its guest wrote them, so they are bounded."""

import contextlib
import itertools
import os
import posixpath
from collections.abc import AsyncIterator, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import IO

import zstandard

from apps.common.database import in_store
from apps.common.errors import Conflict, Invalid, Missing
from apps.sandboxes.actions import blobs
from apps.sandboxes.models import Blob, Result, Sandbox
from cubespec import folder_streams
from cubespec.folder_streams import CUT, DATA, END, FAILURE, FILE, FOLDER, LINK, Record
from cubespec.streams import CHUNK

LONGEST_LOG = 16 << 20
ENTRIES = (FOLDER, FILE, LINK)
PIECE = 1 << 20
INCOMPLETE = 1  # As the mode of a failure: all that would have followed it is missing.


@contextlib.contextmanager
def _opened(digest: str, *, is_compressed: bool = True) -> Iterator[IO[bytes]]:
    with blobs.failures_explained("give it back"), blobs.open_stored(Blob(pk=digest)) as file:
        yield (
            zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
            if is_compressed
            else file
        )


def read_log(digest: str | None, tail: int | None, *, is_compressed: bool = True) -> bytes:
    if not digest or tail == 0:
        return b""
    with _opened(digest, is_compressed=is_compressed) as file:
        text = b"".join(itertools.islice(iter(lambda: file.read(PIECE), b""), LONGEST_LOG // PIECE))
    if tail is None:
        return text
    ending = b"\n" * text.endswith(b"\n")
    return b"\n".join(text.removesuffix(ending).rsplit(b"\n", tail)[-tail:]) + ending


@dataclass(frozen=True)
class Outputs:
    """Those of one run, as one tree of files."""

    rows: list[Result]
    most_bytes: int
    modified: float

    @classmethod
    def among(cls, rows: Iterable[Result], sandbox: Sandbox) -> "Outputs":
        own = sorted((it for it in rows if it.name.startswith("/")), key=lambda it: it.name.split("/"))
        return cls(own, sandbox.disk_limit, (sandbox.ended_at or sandbox.created_at).timestamp())

    @classmethod
    def of(cls, sandbox: Sandbox) -> "Outputs":
        if not sandbox.outputs:
            raise Conflict(
                f"Sandbox {sandbox.name} is {sandbox.state}, not Running, and names no outputs to keep.",
                code="not_running",
            )
        if not sandbox.has_results:
            raise Conflict(
                f"Sandbox {sandbox.name} is {sandbox.state}, and has saved no outputs.",
                code="not_running",
            )
        return cls.among(sandbox.results.all(), sandbox)

    @property
    def top(self) -> str:
        """The deepest folder that holds them all."""
        return posixpath.commonpath([posixpath.dirname(it.name) for it in self.rows] or ["/"])

    def at(self, path: str) -> Iterator[Record]:
        """The entry at depth 0, and all that is in it. A relative path starts from `top`."""
        wanted = _steps(posixpath.join(self.top, path))
        if outer := next((it for it in self.rows if _is_within(wanted, _steps(it.name))), None):
            found = _inside(self._records(outer), wanted[len(_steps(outer.name)) :])
            if (first := next(found, None)) and first.kind in ENTRIES:
                return itertools.chain([first], found)
            raise Missing(f"{path}: {outer.problem or 'No such file or directory'}")
        if inner := [it for it in self.rows if _is_within(_steps(it.name), wanted)]:
            return self._joined(inner, len(wanted))
        raise Missing(f"{path} was not saved. The outputs are {', '.join(it.name for it in self.rows)}.")

    def _joined(self, rows: list[Result], skipped: int) -> Iterator[Record]:
        yield Record(FOLDER, 0, 0o755, self.modified)
        before: list[bytes] = []
        for row in rows:
            *folders, name = _steps(row.name)[skipped:]
            for depth, folder in enumerate(folders, 1):
                if folders[:depth] != before[:depth]:
                    yield Record(FOLDER, depth, 0o755, self.modified, folder)
            before = folders
            yield from nested(self._records(row), len(folders) + 1, name)

    def _records(self, row: Result) -> Iterator[Record]:
        """What is missing or cut short ends in a record that says so."""
        last, problem = Record(END), row.problem
        if row.blob_id:
            with _opened(row.blob_id) as file:
                pieces = itertools.islice(iter(lambda: file.read(CHUNK), b""), self.most_bytes // CHUNK + 1)
                try:
                    for record in folder_streams.records(pieces):
                        if record.kind == END:
                            return
                        if record.depth > folder_streams.MAX_DEPTH + 1 or (
                            not record.depth and last.kind != END and record.kind not in (DATA, CUT)
                        ):
                            break
                        yield (last := record)
                except (ValueError, zstandard.ZstdError):
                    pass
                problem = problem or "It is garbled."
        is_in_a_file = last.kind in (FILE, DATA)
        depth = last.depth if is_in_a_file else int(last.kind != END)
        yield Record(
            CUT if is_in_a_file else FAILURE,
            depth,
            INCOMPLETE,
            content=f"{row.name}: {problem}".encode()[:CHUNK],
        )


def _steps(path: str) -> list[bytes]:
    return [it for it in os.fsencode(posixpath.normpath(path)).split(b"/") if it]


def _is_within(inner: list[bytes], outer: list[bytes]) -> bool:
    return inner[: len(outer)] == outer


def _renamed(record: Record, name: bytes) -> bytes:
    """Its content, in which a link keeps its target."""
    return name + b"".join(record.content.partition(b"\0")[1:]) if record.kind in ENTRIES else record.content


def _inside(records: Iterator[Record], steps: list[bytes]) -> Iterator[Record]:
    path: list[bytes] = []
    for record in records:
        if record.kind in ENTRIES and record.depth:
            path[record.depth - 1 :] = [record.content.partition(b"\0")[0]]
        if path == steps and record.depth == len(steps):
            yield record._replace(depth=0, content=_renamed(record, b""))
            break
    for record in records:
        if record.kind == FAILURE and record.mode == INCOMPLETE:
            yield record._replace(depth=1)
        elif record.depth <= len(steps) and record.kind not in (DATA, CUT):
            return
        elif record.depth >= len(steps):
            yield record._replace(depth=record.depth - len(steps))


def nested(records: Iterable[Record], depth: int, name: bytes) -> Iterator[Record]:
    """A tree as an entry of another."""
    for record in records:
        if record.depth + depth <= 255:
            content = record.content if record.depth else _renamed(record, name)
            yield record._replace(depth=record.depth + depth, content=content)


def as_folder(records: Iterable[Record]) -> Generator[bytes]:
    yield from (it.packed() for it in records)
    yield Record(END).packed()


def as_file(records: Iterator[Record], path: str) -> Generator[bytes]:
    """Raises where the file is cut short, so that it never looks whole."""
    if next(records).kind != FILE:
        raise Invalid({"path": f"{path} is not a file"})
    for record in records:
        if record.kind != DATA:
            raise Conflict(record.content.decode(errors="replace"))
        yield record.content


async def from_store(chunks: Generator[bytes]) -> AsyncIterator[bytes]:
    """The first piece is read at once, so that a refusal comes before the answer begins."""

    def read(most: int) -> bytes:
        piece = bytearray()
        while len(piece) < most and (chunk := next(chunks, None)) is not None:
            piece += chunk
        return bytes(piece)

    async def pieces(piece: bytes) -> AsyncIterator[bytes]:
        while piece:
            yield piece
            piece = await in_store(read, PIECE)

    return pieces(await in_store(read, 1))
