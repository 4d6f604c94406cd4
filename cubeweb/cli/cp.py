import argparse
import os
import posixpath
import stat
import sys
import tempfile
from pathlib import Path
from typing import Any

from cubeweb.cli.arguments import add_project
from cubeweb.cli.client import Client, Object, path_of
from cubeweb.cli.errors import CommandError
from cubeweb.cli.text import printable

READ_BYTES = 256 * 1024
MAX_DEPTH = 200


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="a local path, SANDBOX:PATH, or - for standard input")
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
    files = _Files(client, client.started_by_name(name)["id"])
    try:
        if to_sandbox:
            files.upload_into(source, destination)
        else:
            files.download_into(source, destination)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CommandError(f"{error.filename or destination}: {error.strerror}") from None
    return 0


def _skip(path: object) -> None:
    print(printable(f"Skipping {path}: not a file, a folder or a link"), file=sys.stderr)


class _Files:
    """As with cp, a destination that is a folder gets the source inside it."""

    def __init__(self, client: Client, sandbox_id: str) -> None:
        self._client = client
        self._id = sandbox_id

    def _call(self, method: str, route: str, path: str, **options: Any) -> Object:
        return dict(self._client.call(method, path_of("sandboxes", self._id, route), path=path, **options))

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
        if stat.S_ISDIR(status.st_mode):
            self._call("PUT", "directory", destination)
            for name in sorted(os.listdir(source)):
                child = os.path.join(source, name)
                self._upload(child, posixpath.join(destination, name), os.lstat(child))
        elif stat.S_ISLNK(status.st_mode):
            self._call("PUT", "files", destination, link_to=os.readlink(source))
        elif stat.S_ISREG(status.st_mode):
            with open(source, "rb") as file:
                chunks = iter(lambda: file.read(READ_BYTES), b"")
                self._call("PUT", "files", destination, content=chunks, mode=f"{status.st_mode & 0o777:03o}")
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
        if entry["type"] == "directory":
            if depth > MAX_DEPTH:
                raise CommandError(f"{source} is nested more than {MAX_DEPTH} folders deep.")
            target.mkdir(exist_ok=True)
            for child in self._call("GET", "directory", source)["results"]:
                if not (name := child["name"]) or name in (".", "..") or "/" in name or "\0" in name:
                    raise CommandError(f"The sandbox listed an impossible name in {source}.")
                self._download(posixpath.join(source, name), child, target / name, depth + 1)
        elif entry["type"] == "link":
            target.unlink(missing_ok=True)
            target.symlink_to(entry["link_to"])
        elif entry["type"] == "file":
            self._save(source, target, int(entry["mode"], 8) & 0o777)
        else:
            _skip(source)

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
        with self._client.stream("GET", path_of("sandboxes", self._id, "files"), path=source) as response:
            for chunk in response.iter_bytes():
                file.write(chunk)
