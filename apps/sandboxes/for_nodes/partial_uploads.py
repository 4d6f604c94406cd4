"""Keeps what has arrived of a node's upload, so that the node need send only the rest after a break."""

import contextlib
import fcntl
import os
import time
import uuid
from pathlib import Path

from django.conf import settings
from django.core.files import File
from django.db.models import Q

from apps.common.errors import Conflict
from apps.sandboxes.models import HeldState, Sandbox
from apps.sandboxes.states import HOLDING_ROOM

KEPT_SECONDS = 15 * 60


def _folder() -> Path:
    (folder := settings.PARTIAL_UPLOADS_FOLDER).mkdir(exist_ok=True)
    return folder


def prune() -> None:
    for path in _folder().iterdir():
        with contextlib.suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > KEPT_SECONDS:
                path.unlink()


def prune_unwanted() -> None:
    """Also those that no node will carry on with, as it has neither their sandbox nor its state."""
    prune()
    if not (paths := list(_folder().iterdir())):
        return
    named = Sandbox.objects.filter(pk__in=[it.name.partition("-")[0] for it in paths])
    held = HeldState.objects.values("sandbox")
    wanted = set(named.filter(Q(state__in=HOLDING_ROOM) | Q(pk__in=held)).values_list("pk", flat=True))
    for path in paths:
        if path.name.partition("-")[0] not in wanted:
            with contextlib.suppress(BlockingIOError, FileNotFoundError), PartialUpload(path) as file:
                file.discard()


class PartialUpload(File):  # type: ignore[type-arg]
    """Locked while it is open, so that nobody can change it between its check and its storing."""

    def __init__(self, path: Path) -> None:
        super().__init__(path.open("a+b"), path.name)
        self._path = path
        try:
            fcntl.flock(self.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(self.fileno()), path.stat()):  # It was stored just now.
                raise BlockingIOError
        except OSError:
            self.close()
            raise
        self.size = path.stat().st_size

    def temporary_file_path(self) -> str:
        """With this, a store on the same disk renames it."""
        return str(self._path)

    def discard(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(self.fileno()), self._path.stat()):
                self._path.unlink()


def _own(sandbox_id: str, digest: str) -> PartialUpload | None:
    """None while another request has it, such as one whose connection is dead and not yet known to be."""
    with contextlib.suppress(BlockingIOError, FileNotFoundError):
        return PartialUpload(_folder() / f"{sandbox_id}-{digest}")
    return None


def arrived(sandbox_id: str, digest: str) -> int:
    prune()
    if (file := _own(sandbox_id, digest)) is None:
        return 0
    with file:
        if not file.size:
            file.discard()
        return file.size


def continued(sandbox_id: str, digest: str, offset: int) -> PartialUpload:
    """The file with its first `offset` bytes, which the rest is to be appended to."""
    if (file := _own(sandbox_id, digest)) is None:
        file = PartialUpload(_folder() / uuid.uuid4().hex)
    if offset > file.size:
        file.close()
        raise Conflict("Less of that file is here than the upload counts on.", code="wrong_offset")
    file.truncate(offset)
    file.size = offset
    return file
