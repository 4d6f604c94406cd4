"""Whole folders into the sandbox and out of it, each in one stream."""

import contextlib
import errno
import os
import stat

from cubenode.guest import files
from cubenode.guest.users import User
from cubespec import folder_streams
from cubespec.folder_streams import CUT, DATA, END, FILE, FOLDER, LINK, Record
from cubespec.streams import Event, Kind, Stream, StreamError

LISTED_FAILURES = 100


class Folders:
    def __init__(self, own: files.Files) -> None:
        self._files = own

    async def read(self, request: Event, stream: Stream) -> None:
        with self._files.target(request) as (path, _):
            (os.stat if request["event"] == "read_output" else os.listdir)(path)  # An output may be a file.
            await stream.send_event("opened")
            for piece in folder_streams.pack(path.rstrip("/") or "/."):
                await stream.send_bytes(Kind.OUTPUT, piece)
        await stream.send_event("done")

    async def write(self, request: Event, stream: Stream) -> None:
        """An entry that cannot be written is named, and the others go on."""
        with self._files.target(request) as (path, user), contextlib.closing(_Writer(path, user)) as writer:
            await stream.send_event("opened")
            reader = folder_streams.Reader()
            try:
                while (message := await stream.receive())[0] is Kind.INPUT:
                    for record in reader.feed(message[1]):
                        writer.take(record)
                if not writer.has_ended:
                    raise ValueError("it is cut short")
            except (ValueError, OverflowError) as error:
                raise StreamError("invalid", f"The body cannot be read: {error}.") from None
        await stream.send_event("done", failed=writer.failed, failures=writer.failures)


class _Writer:
    """As single uploads do, it follows links that are there, and replaces a file whole or not at all."""

    def __init__(self, top: str, user: User) -> None:
        self._top, self._user = top, user
        self._folders: list[tuple[str, float]] = []  # Those that are open, with their times.
        self._file: tuple[int, str, str, Record] | None = None  # Its descriptor, its draft, and its path.
        self.has_ended, self.failed = False, 0
        self.failures: list[str] = []

    def take(self, record: Record) -> None:
        path = self._file[2] if self._file else self._top
        try:
            if record.kind == DATA:
                self._append(record.content)
                return
            if record.kind == CUT:
                self.close()
            self._finish_file()
        except OSError as error:
            self._fail(path, error)
            if record.kind == DATA:
                return
        while len(self._folders) > record.depth:
            folder, modified = self._folders.pop()
            with contextlib.suppress(OSError):
                os.utime(folder, (modified, modified))
        self.has_ended = record.kind == END
        if record.kind in (FOLDER, FILE, LINK) and record.depth == len(self._folders):
            name, _, target = record.content.partition(b"\0")
            if record.depth and not folder_streams.is_a_name(name):
                raise ValueError("it has an impossible name")
            path = f"{self._folders[-1][0]}/{os.fsdecode(name)}" if record.depth else self._top
            try:
                self._create(path, record, target)
            except OSError as error:
                if not record.depth:
                    raise
                self._fail(path, error)

    def _fail(self, path: str, error: OSError) -> None:
        self.close()
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # The rest would fail too.
            raise error
        self.failed += 1
        self.failures += [f"{path[:1000]}: {error.strerror}"][: LISTED_FAILURES - len(self.failures)]

    def _create(self, path: str, record: Record, target: bytes) -> None:
        user = self._user
        if record.kind == FOLDER:
            if not os.path.isdir(path):
                files.make_folders(os.path.realpath(path), user)
                os.chmod(path, record.mode)
            self._folders.append((path, record.modified))
        elif record.kind == LINK:
            with files.staged(path, user) as draft:
                os.symlink(target, draft)
                os.lchown(draft, user.uid, user.gid)
                os.utime(draft, (record.modified, record.modified), follow_symlinks=False)
        else:
            self._open(path, record)

    def _open(self, path: str, record: Record) -> None:
        """A new file needs no draft, which would double what a small one costs."""
        flags, draft, owner = os.O_WRONLY | os.O_CREAT | os.O_EXCL, path, (self._user.uid, self._user.gid)
        try:
            descriptor = os.open(path, flags, record.mode & 0o777)
        except FileExistsError:
            path = os.path.realpath(path)
            with contextlib.suppress(FileNotFoundError):
                files.require_regular(old := os.stat(path))
                owner = old.st_uid, old.st_gid
            descriptor = os.open(draft := files.draft_for(path), flags, record.mode & 0o777)
        self._file = descriptor, draft, path, record
        os.fchown(descriptor, *owner)

    def _append(self, data: bytes) -> None:
        while self._file and data:
            data = data[os.write(self._file[0], data) :]

    def _finish_file(self) -> None:
        if self._file:
            descriptor, draft, path, record = self._file
            if record.mode & ~(stat.S_IRWXU | 0o055):  # The agent's umask has cleared these.
                os.fchmod(descriptor, record.mode)
            os.utime(descriptor, (record.modified, record.modified))
            if draft != path:
                files.put_in_place(draft, path)
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(draft)
            self._file = None
            os.close(descriptor)

    def close(self) -> None:
        """A file that is not whole is removed."""
        if self._file:
            (descriptor, draft, *_), self._file = self._file, None
            os.close(descriptor)
            with contextlib.suppress(OSError):
                os.unlink(draft)
