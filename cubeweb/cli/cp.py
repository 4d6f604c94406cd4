import argparse
import contextlib
import os
import posixpath
import stat
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from cubespec import folder_streams
from cubespec.folder_streams import CUT, DATA, END, FAILURE, FILE, FOLDER, LINK, OTHER, Record
from cubespec.version import FIRST_RELEASE
from cubeweb.cli.arguments import add_project
from cubeweb.cli.client import Client, Object, path_of
from cubeweb.cli.errors import CommandError
from cubeweb.cli.text import printable

READ_BYTES = 256 * 1024
MAX_DEPTH = folder_streams.MAX_DEPTH
# The API's words for what is wrong with one entry. After any other error, the rest would fail too.
ABOUT_ONE_ENTRY = ("invalid", "not_found")
JOB_WORDS = ("job", "jobs")
TYPES = {FOLDER: "directory", FILE: "file", LINK: "link"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "It keeps permissions, times of change and links. An entry that cannot be copied is named, the rest "
        "are copied, and the status is 1."
    )
    parser.add_argument("source", help="a local path, SANDBOX:PATH, job/NAME:, or - for standard input")
    parser.add_argument("destination", help="a local path, SANDBOX:PATH, or - for standard output")
    add_project(parser)


def _split(argument: str) -> tuple[str | None, str]:
    """As with scp, a local path that holds a colon begins with / or ./"""
    sandbox, colon, path = argument.partition(":")
    return (sandbox, path or ".") if colon and not argument.startswith(("/", ".")) else (None, argument)


def run(args: argparse.Namespace) -> int:
    (from_sandbox, source), (to_sandbox, destination) = _split(args.source), _split(args.destination)
    if bool(from_sandbox) == bool(to_sandbox):
        raise CommandError("Write exactly one of the two paths as SANDBOX:PATH.")
    project, _, name = (from_sandbox or to_sandbox or "").rpartition("/")
    client = Client(project or args.project)
    files = _of_job(name, args, is_read=bool(from_sandbox)) if project.lower() in JOB_WORDS else None
    files = files or _of_sandbox(client, name)
    try:
        if to_sandbox:
            files.upload_into(source, destination)
        else:
            files.download_into(source, destination)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CommandError(f"{error.filename or destination}: {error.strerror}") from None
    if files.failures:
        raise CommandError(f"{files.failures} of the entries could not be copied. The others were.")
    return 0


def _of_sandbox(client: Client, name: str) -> "_Files":
    sandbox = client.started_by_name(name)
    has_old_agent = sandbox.get("agent_version", FIRST_RELEASE) == FIRST_RELEASE
    return (_Files if has_old_agent else _Folders)(client, sandbox["id"])


def _of_job(name: str, args: argparse.Namespace, *, is_read: bool) -> "_Files | None":
    """None if there is no such job but a project named `job`, whose sandbox is then meant."""
    client = Client(args.project)
    try:
        client.call("GET", path_of("jobs", name))
    except CommandError as error:
        if error.code == "not_found" and any(
            it["name"].lower() in JOB_WORDS for it in client.list("projects/")
        ):
            return None
        raise
    if not is_read or args.destination == "-":
        raise CommandError(f"A job's outputs are copied to a folder: cubeweb cp job/{name}: DIR")
    return _JobOutputs(client, name)


def _skip(path: object) -> None:
    print(printable(f"Skipping {path}: not a file, a folder or a link"), file=sys.stderr)


def _escaped(path: str) -> str:
    return quote(os.fsencode(path), safe="/~")


class _Files:
    """A request for each entry. As with cp, a destination that is a folder gets the source inside it."""

    def __init__(self, client: Client, sandbox_id: str) -> None:
        self._client = client
        self._id = sandbox_id
        self.failures = 0

    def _call(self, method: str, route: str, path: str, **options: Any) -> Object:
        route = path_of("sandboxes", self._id, route)
        return dict(self._client.call(method, route, path=_escaped(path), escaped=True, **options))

    @contextlib.contextmanager
    def _one_of_many(self, path: object) -> Iterator[None]:
        try:
            yield
        except (CommandError, OSError) as error:
            if isinstance(error, CommandError) and error.code not in ABOUT_ONE_ENTRY:
                raise
            self._fail(f"{path}: {error.strerror}" if isinstance(error, OSError) else error)

    def _fail(self, why: object) -> None:
        self.failures += 1
        print(printable(f"Cannot copy {why}"), file=sys.stderr)

    def _children(self, source: str, depth: int) -> Iterable[Object]:
        return list(self._call("GET", "directory", source)["results"])

    def _is_folder(self, path: str) -> bool:
        try:
            return bool(self._call("GET", "stat", path)["type"] == "directory")
        except CommandError as error:
            if error.code != "not_found":
                raise
            return path.endswith("/")

    def upload_into(self, source: str, destination: str) -> None:
        if source == "-":
            self._call("PUT", "files", destination, content=iter(lambda: os.read(0, READ_BYTES), b""))
            return
        status = os.stat(source)
        if self._is_folder(destination):
            destination = posixpath.join(destination, os.path.basename(source.rstrip("/")))
        self._upload(source, destination, status)

    def _upload(self, source: str, destination: str, status: os.stat_result) -> None:
        kept = {"mode": f"{stat.S_IMODE(status.st_mode):04o}", "modified": status.st_mtime}
        if stat.S_ISDIR(status.st_mode):
            names = sorted(os.listdir(source))
            self._call("PUT", "directory", destination, **kept)
            for name in names:
                with self._one_of_many(child := os.path.join(source, name)):
                    self._upload(child, posixpath.join(destination, name), os.lstat(child))
            if names:  # Filling it has changed its time.
                self._call("PUT", "directory", destination, **kept)
        elif stat.S_ISLNK(status.st_mode):
            self._call("PUT", "files", destination, link_to=_escaped(os.readlink(source)), **kept)
        elif stat.S_ISREG(status.st_mode):
            with open(source, "rb") as file:
                self._call(
                    "PUT", "files", destination, content=iter(lambda: file.read(READ_BYTES), b""), **kept
                )
        else:
            _skip(source)

    def download_into(self, source: str, destination: str) -> None:
        if destination == "-":
            self._fetch(source, sys.stdout.buffer)
            return
        entry, target = self._call("GET", "stat", source), Path(destination)
        name = posixpath.basename(source.rstrip("/"))
        if (target.is_dir() or destination.endswith("/")) and name not in ("..", "~"):
            target /= name
        target.parent.mkdir(parents=True, exist_ok=True)
        self._download(source, entry, target.resolve(), 0)

    def _download(self, source: str, entry: Object, target: Path, depth: int) -> None:
        """The guest names the entries, so nothing is written through a link or outside the target."""
        if target.is_symlink():
            target.unlink()
        # A guest's set-user-id program must not become one of this user's.
        mode = int(entry["mode"], 8) & ~(stat.S_ISUID | stat.S_ISGID)
        if entry["type"] == "directory":
            self._download_folder(source, target, mode, depth)
        elif entry["type"] == "link":
            target.unlink(missing_ok=True)
            target.symlink_to(entry["link_to"])
        elif entry["type"] == "file":
            self._save(source, target, mode)
        else:
            _skip(source)
            return
        if target.is_symlink() or target.is_dir() or target.is_file():
            with contextlib.suppress(
                OverflowError, ValueError, PermissionError
            ):  # The folder may be somebody else's.
                os.utime(target, (entry["modified"], entry["modified"]), follow_symlinks=False)

    def _download_folder(self, source: str, target: Path, mode: int, depth: int) -> None:
        """A folder that was there keeps its mode, and one that is read-only gets that once it is filled."""
        if depth > MAX_DEPTH:
            raise CommandError(f"{source} is nested more than {MAX_DEPTH} folders deep.", code="invalid")
        children = self._children(source, depth)
        mode = stat.S_IMODE(target.stat().st_mode) if target.is_dir() else mode
        target.mkdir(0o700, exist_ok=True)
        if is_ours := target.stat().st_uid == os.geteuid():
            target.chmod(mode | stat.S_IRWXU)
        try:
            for child in children:
                if not (name := child["name"]) or name in (".", "..") or "/" in name or "\0" in name:
                    raise CommandError(f"The sandbox listed an impossible name in {source}.")
                with self._one_of_many(target / name):
                    self._download(posixpath.join(source, name), child, target / name, depth + 1)
        finally:
            if is_ours:
                target.chmod(mode)

    def _save(self, source: str, target: Path, mode: int) -> None:
        if target.exists() and not target.is_file():  # Such as /dev/null, which must not be replaced.
            with target.open("wb") as device:
                self._fetch(source, device)
            return
        descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=".download-")
        try:
            with open(descriptor, "wb") as file:
                self._fetch(source, file)
                os.fchmod(descriptor, mode)
            os.replace(draft, target)
        finally:
            Path(draft).unlink(missing_ok=True)

    def _fetch(self, source: str, file: Any) -> None:
        route = path_of("sandboxes", self._id, "files")
        with self._client.stream("GET", route, path=_escaped(source), escaped=True) as response:
            for chunk in response.iter_bytes():
                file.write(chunk)


class _Folders(_Files):
    """One request for a whole folder, which the first release's agent does not take."""

    _records: Iterator[Record] | None = None
    _next = Record(END)

    def _upload(self, source: str, destination: str, status: os.stat_result) -> None:
        if not stat.S_ISDIR(status.st_mode):
            return super()._upload(source, destination, status)
        os.listdir(source)
        answer = self._call("PUT", "folder", destination, content=self._packed(source))
        for why in answer["failures"]:
            self._fail(why)
        self.failures += answer["failed"] - len(answer["failures"])
        return None

    def _packed(self, source: str) -> Iterator[bytes]:
        reader = folder_streams.Reader()
        for piece in folder_streams.pack(source.rstrip("/") or "/."):
            for record in reader.feed(piece):
                self._report(record)
            yield piece

    def _report(self, record: Record) -> None:
        if record.kind in (FAILURE, CUT):
            self._fail(os.fsdecode(record.content))
        elif record.kind == OTHER:
            _skip(os.fsdecode(record.content))

    def _download(self, source: str, entry: Object, target: Path, depth: int) -> None:
        if depth or entry["type"] != "directory":
            return super()._download(source, entry, target, depth)
        with self._client.stream(
            "GET", self._folder_route(), path=_escaped(source), escaped=True
        ) as response:
            self._records = folder_streams.records(response.iter_bytes())
            self._take()
            self._report(self._take())  # The folder itself.
            return super()._download(source, entry, target, depth)

    def _folder_route(self) -> str:
        return path_of("sandboxes", self._id, "folder")

    def _take(self) -> Record:
        assert self._records
        try:
            taken, self._next = self._next, next(self._records)
        except (StopIteration, ValueError):
            raise CommandError("The sandbox's copy of the folder is cut short or garbled.") from None
        return taken

    def _children(self, source: str, depth: int) -> Iterator[Object]:
        """It passes over what is left of an entry that failed."""
        while self._next.kind != END and self._next.depth > depth:
            if (record := self._take()).depth == depth + 1 and record.kind in TYPES:
                name, _, link_to = map(os.fsdecode, record.content.partition(b"\0"))
                details = {
                    "mode": f"{record.mode & 0o7777:o}",
                    "modified": record.modified,
                    "link_to": link_to,
                }
                yield {"name": name, "type": TYPES[record.kind], **details}
            elif record.depth == depth + 1:
                self._report(record)

    def _fetch(self, source: str, file: Any) -> None:
        if not self._records:
            return super()._fetch(source, file)
        while self._next.kind == DATA:
            file.write(self._take().content)
        if self._next.kind == CUT:
            raise CommandError(os.fsdecode(self._take().content), code="invalid")
        return None


class _JobOutputs(_Folders):
    """The destination gets a folder for each index."""

    def _folder_route(self) -> str:
        return path_of("jobs", self._id, "outputs")

    def download_into(self, source: str, destination: str) -> None:
        (target := Path(destination).resolve()).parent.mkdir(parents=True, exist_ok=True)
        self._download(source, {"type": "directory", "mode": "755", "modified": time.time()}, target, 0)
