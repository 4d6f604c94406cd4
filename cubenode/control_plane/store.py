"""The control plane's store of saved state, as a node may use it for one sandbox, or for its pools."""

import asyncio
import contextlib
import hashlib
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from cubenode import layout
from cubenode.control_plane.control import ControlPlane, Interrupted
from cubenode.errors import NodeError
from cubenode.threads import finish
from cubespec.messages import OFFSET_HEADER, DigestList

READ_BYTES = 1 << 20
RESUMABLE_BYTES = 4 << 20  # For less, it is not worth asking how much has arrived.
RETRY_SECONDS = 0.5
PATIENCE_SECONDS = 120
KEPT_SECONDS = 15 * 60

T = TypeVar("T")
_downloading: set[Path] = set()


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


async def digest_of(path: Path) -> str:
    return await finish(_digest, path)


class Store:
    def __init__(self, control: ControlPlane, owner: str) -> None:
        """`owner` is the route of what the files are for."""
        self._control = control
        self._route = f"{owner}/blobs"

    async def _needed_from(self, digest: str) -> int | None:
        """The offset to upload from, or None if the store has it all."""
        async with self._control.transfer("POST", f"{self._route}/{digest}/") as response:
            return None if response.status_code == 200 else int(response.headers.get(OFFSET_HEADER, 0))

    async def has(self, digest: str) -> bool:
        return await _carried_on(lambda: self._needed_from(digest)) is None

    async def missing(self, digests: Iterable[str], *, are_all: bool = False) -> set[str]:
        """The store keeps the others for this state. If these `are_all`, it drops any further parts."""
        asked = DigestList(digests=list(digests)).model_dump_json().encode()

        async def ask() -> set[str]:
            async with self._control.transfer("POST", f"{self._route}/{'?all' * are_all}", asked) as response:
                return set(DigestList.model_validate_json(await response.aread()).digests)

        return await _carried_on(ask)

    async def put(self, path: Path, *, is_part: bool = False) -> str:
        """Returns the file's digest, once the store has it durably. A part belongs to one sandbox."""
        digest, sent = await digest_of(path), 0
        may_be_there = not is_part or path.stat().st_size > RESUMABLE_BYTES

        async def chunks(offset: int) -> AsyncIterator[bytes]:
            nonlocal sent
            with path.open("rb") as file:
                file.seek(offset)
                while chunk := await asyncio.to_thread(file.read, READ_BYTES):
                    yield chunk
                    sent = file.tell()

        async def send_the_rest() -> None:
            if (offset := await self._needed_from(digest) if may_be_there else 0) is not None:
                route = f"{self._route}/{digest}/?offset={offset}&is_part={is_part}"
                async with self._control.transfer("PUT", route, chunks(offset)):
                    pass

        await _carried_on(send_the_rest, lambda: sent)
        return digest

    async def get(self, digest: str, path: Path, what: str = "The saved state") -> None:
        with _partial_download(digest) as partial, partial.open("a+b") as file:
            file.seek(0)
            seen = await finish(hashlib.file_digest, file, "sha256")

            async def fetch_the_rest() -> None:
                nonlocal seen
                route = f"{self._route}/{digest}/?offset={file.tell()}"
                async with self._control.transfer("GET", route) as response:
                    if OFFSET_HEADER not in response.headers:  # An older control plane sends it all.
                        file.truncate(file.seek(0))
                        seen = hashlib.sha256()
                    async for chunk in response.aiter_raw():
                        seen.update(chunk)
                        file.write(chunk)

            await _carried_on(fetch_the_rest, file.tell)
            file.flush()
            if seen.hexdigest() != digest:
                raise NodeError(f"{what} is damaged: its part {digest[:12]} has another checksum.")
            partial.replace(path)


async def _carried_on(attempt: Callable[[], Awaitable[T]], progress: Callable[[], int] = int) -> T:
    """Try again until the bytes that have arrived, as `progress` counts them, stand still for too long."""
    furthest, moved_at = progress(), time.monotonic()
    while True:
        try:
            return await attempt()
        except Interrupted:
            if progress() > furthest:
                furthest, moved_at = progress(), time.monotonic()
            if time.monotonic() - moved_at > PATIENCE_SECONDS:
                raise
        await asyncio.sleep(RETRY_SECONDS)


@contextlib.contextmanager
def _partial_download(digest: str) -> Iterator[Path]:
    """The file outlives only a worker that was killed, and the next worker carries on with it."""
    path = layout.PARTIAL / (uuid.uuid4().hex if layout.PARTIAL / digest in _downloading else digest)
    _downloading.add(path)
    try:
        yield path
    finally:
        _downloading.remove(path)
        path.unlink(missing_ok=True)


def prune_partial_downloads() -> None:
    for path in set(layout.PARTIAL.iterdir()) - _downloading:
        if time.time() - path.stat().st_mtime > KEPT_SECONDS:
            path.unlink()
