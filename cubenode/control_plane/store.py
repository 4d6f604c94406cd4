"""The control plane's store of saved state, as a node may use it for one sandbox, or for its pools."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from pathlib import Path

from cubenode.control_plane.control import ControlPlane
from cubenode.errors import NodeError
from cubenode.threads import finish

READ_BYTES = 1 << 20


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

    async def has(self, digest: str) -> bool:
        async with self._control.transfer("POST", f"{self._route}/{digest}/") as response:
            return response.status_code == 200

    async def put(self, path: Path) -> str:
        """Returns the file's digest, once the store has it durably."""

        async def chunks() -> AsyncIterator[bytes]:
            with path.open("rb") as file:
                while chunk := await asyncio.to_thread(file.read, READ_BYTES):
                    yield chunk

        if not await self.has(digest := await digest_of(path)):
            async with self._control.transfer("PUT", f"{self._route}/{digest}/", chunks()):
                pass
        return digest

    async def get(self, digest: str, path: Path, what: str = "The saved state") -> None:
        seen = hashlib.sha256()
        async with self._control.transfer("GET", f"{self._route}/{digest}/") as response:
            with path.open("wb") as file:
                async for chunk in response.aiter_raw():
                    seen.update(chunk)
                    file.write(chunk)
        if seen.hexdigest() != digest:
            raise NodeError(f"{what} is damaged: its part {digest[:12]} has another checksum.")
