"""Takes variables, files that stay in memory, and the authority of the sandbox's network rules."""

import contextlib
import os
import time
from pathlib import Path

from cubenode.guest import trees
from cubenode.guest.linux import MS_BIND, MS_NODEV, MS_NOSUID, MS_RDONLY, MS_REMOUNT, mount
from cubenode.guest.processes import Defaults
from cubespec.streams import Event, Kind, Stream, StreamError, decode_event

ROOT = "/dev/.cubeweb/files"
CURRENT = "..data"  # As in Kubernetes, whose programs watch this link.
OTHER_BUNDLES = ("/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem")
ANCHOR = "/usr/local/share/ca-certificates/cubeweb.crt"  # `update-ca-certificates` keeps what is here.

Files = list[tuple[Event, bytearray]]


class Configuration:
    def __init__(self, defaults: Defaults) -> None:
        self._defaults = defaults
        self._folders: dict[str, str] = {}  # Where each mounted path has its files.

    async def configure(self, request: Event, stream: Stream) -> None:
        """Each folder's event is followed by those of its files, and each of those by its contents."""
        bundles = [it for it in (request["bundle"], *OTHER_BUNDLES) if os.path.isfile(it)]
        await stream.send_event("opened", lacks_roots=not bundles)
        folders: list[tuple[Event, Files]] = []
        roots = content = bytearray()
        while True:
            kind, payload = await stream.receive()
            if kind is Kind.INPUT:
                content += payload
            elif (event := decode_event(payload))["event"] == "folder":
                folders.append((event, []))
            elif event["event"] == "file":
                folders[-1][1].append((event, content := bytearray()))
            else:
                break
        self._defaults.added |= request["variables"]
        try:
            for folder, files in folders:
                self._place(folder["path"], folder["sub_path"], files)
            if request["authority"]:
                _trust(request["authority"].encode(), request["bundle"], bundles, bytes(roots))
        except OSError as error:
            raise StreamError("cannot_mount", str(error)) from None
        await stream.send_event("done")

    def _place(self, path: str, sub_path: str | None, files: Files) -> None:
        if path in self._folders:
            if not sub_path:
                _write(self._folders[path], files)
            return
        if not os.path.ismount(ROOT):
            os.makedirs(ROOT, exist_ok=True)
            mount("tmpfs", ROOT, "tmpfs", MS_NOSUID | MS_NODEV, "mode=700")
        os.makedirs(folder := f"{ROOT}/{len(self._folders)}", exist_ok=True)
        _write(folder, files)
        source = f"{folder}/{sub_path}" if sub_path else folder
        os.makedirs(path if os.path.isdir(source) else os.path.dirname(path), exist_ok=True)
        if not os.path.exists(path):
            Path(path).touch()
        mount(source, path, flags=MS_BIND)
        mount("", path, flags=MS_REMOUNT | MS_BIND | MS_RDONLY)
        self._folders[path] = folder


def _write(folder: str, files: Files) -> None:
    """All of the files change in one step, so a reader never sees some old and some new."""
    os.mkdir(f"{folder}/{(version := f'..{time.time_ns()}')}")
    for file, content in files:
        (path := Path(folder, version, file["name"])).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        path.chmod(file["mode"])
    os.symlink(version, draft := f"{folder}/{version}.link")
    os.replace(draft, f"{folder}/{CURRENT}")
    wanted, present = set(os.listdir(f"{folder}/{version}")), set(os.listdir(folder))
    for name in wanted - present:
        os.symlink(f"{CURRENT}/{name}", f"{folder}/{name}")
    for name in present - wanted - {CURRENT, version}:
        trees.remove(f"{folder}/{name}")


def _trust(authority: bytes, main_bundle: str, bundles: list[str], roots: bytes) -> None:
    if main_bundle not in bundles:
        os.makedirs(os.path.dirname(main_bundle), exist_ok=True)
        Path(main_bundle).write_bytes(Path(bundles[0]).read_bytes() if bundles else roots)
    for bundle in {main_bundle, *bundles}:
        with open(bundle, "r+b") as file:
            if authority not in file.read():
                file.write(b"\n" + authority)
    with contextlib.suppress(OSError):
        os.makedirs(os.path.dirname(ANCHOR), exist_ok=True)
        Path(ANCHOR).write_bytes(authority)
