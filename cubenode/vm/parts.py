"""A VM's saved state as files on its node. They never change, so folders share them by hard links."""

import os
import struct
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel

from cubenode.errors import NodeError
from cubenode.vm.page_map import EXTENT, Extents
from cubenode.vm.pages import PAGE

MAGIC = b"cubeweb machine 1\n"
COUNT = struct.Struct("<I")
PREFIX = "part-"


def new_path(folder: Path) -> Path:
    return folder / f"{PREFIX}{os.urandom(16).hex()}"


def write_new(folder: Path, content: bytes) -> Path:
    (path := new_path(folder)).write_bytes(content)
    path.chmod(0o400)
    return path


def link_new(folder: Path, source: Path) -> Path:
    (path := new_path(folder)).hardlink_to(source)
    return path


def sync(paths: Iterable[Path]) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def machine_part(extents: Extents, devices: bytes) -> bytes:
    return b"".join([MAGIC, COUNT.pack(len(extents)), extents.tobytes(), devices])


class Parts(BaseModel):
    """As `LayeredState`, with files in place of digests."""

    machine: Path
    memory_layers: list[Path]
    disk_layers: list[Path]
    log: Path | None = None
    previous_log: Path | None = None

    @property
    def files(self) -> list[Path]:
        logs = filter(None, [self.log, self.previous_log])
        return [*self.memory_layers, *self.disk_layers, self.machine, *logs]

    @property
    def layer_sizes(self) -> tuple[int, ...]:
        """Of the memory's, in pages."""
        return tuple(it.stat().st_size // PAGE for it in self.memory_layers)

    def extents_and_devices(self) -> tuple[Extents, bytes]:
        content, start = self.machine.read_bytes(), len(MAGIC) + COUNT.size
        if not content.startswith(MAGIC):
            raise NodeError("The saved state is of an unknown format.")
        try:
            extents = np.frombuffer(content, EXTENT, COUNT.unpack_from(content, len(MAGIC))[0], start)
        except (ValueError, struct.error):
            raise NodeError("The saved state is damaged.") from None
        return extents, content[start + extents.nbytes :]

    def linked_into(self, folder: Path) -> Self:
        return self.model_validate(renamed(self, lambda it: link_new(folder, Path(it))))


def renamed(state: BaseModel, rename: Callable[[str], object]) -> dict[str, object]:
    """The fields of `Parts`, from parts or a stored state, with another name for each file."""
    return {
        field: [rename(it) for it in value] if isinstance(value, list) else value and rename(value)
        for field, value in state.model_dump(mode="json", include=set(Parts.model_fields)).items()
    }
