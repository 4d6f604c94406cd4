"""Watches folders with inotify."""

import asyncio
import contextlib
import os
import struct
from collections import deque

from cubenode.guest import linux
from cubenode.guest.entries import describe
from cubenode.guest.files import DRAFT, DRAFT_OF_NEW, Files
from cubespec.streams import Event, Stream, StreamError

MODIFY, ATTRIB, MOVED_FROM, MOVED_TO, CREATE, DELETE, DELETE_SELF = 0x2, 0x4, 0x40, 0x80, 0x100, 0x200, 0x400
OVERFLOW, IGNORED, ONLY_FOLDERS, IS_FOLDER = 0x4000, 0x8000, 0x1000000, 0x40000000
CHANGES = {
    CREATE: "create",
    MOVED_TO: "create",
    MODIFY: "write",
    ATTRIB: "chmod",
    MOVED_FROM: "rename",
    DELETE: "remove",
}
WANTED = sum(CHANGES) | DELETE_SELF | ONLY_FOLDERS
HEADER = struct.Struct("iIII")
MAX_WATCHERS = 64
MAX_WAITING = 10_000


class Watcher:
    def __init__(self, root: str, request: Event) -> None:
        self.arrived = asyncio.Event()
        self._root, self._recursive, self._describes = root, request["recursive"], request["describe"]
        self._folders: dict[int, str] = {}
        self._waiting: deque[Event] = deque()
        self._overflowed = False
        self._upload = 0, ""  # The cookie and the name of the last draft that was renamed.
        self._descriptor = linux.inotify_init()
        try:
            self._watch(root, announce=False)
        except OSError:
            os.close(self._descriptor)
            raise
        asyncio.get_running_loop().add_reader(self._descriptor, self._read)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._descriptor)
        os.close(self._descriptor)

    def _watch(self, top: str, *, announce: bool) -> None:
        """What a new folder already holds came before it could be watched, and is announced here."""
        self._folders[linux.inotify_add_watch(self._descriptor, top, WANTED)] = top
        for folder, inner, files in os.walk(top) if self._recursive else ():
            for path in (os.path.join(folder, name) for name in inner):
                with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                    if not os.path.islink(path):
                        self._folders[linux.inotify_add_watch(self._descriptor, path, WANTED)] = path
            for name in [*inner, *files] if announce else ():
                self._add("create", os.path.join(folder, name))

    def _read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            data, offset = os.read(self._descriptor, 1 << 16), 0
            while offset < len(data):
                watch, mask, cookie, length = HEADER.unpack_from(data, offset)
                offset += HEADER.size + length
                self._overflowed |= bool(mask & OVERFLOW)
                if mask & IGNORED:
                    self._folders.pop(watch, None)
                elif folder := self._folders.get(watch):
                    self._note(
                        folder, os.fsdecode(data[offset - length : offset].rstrip(b"\0")), mask, cookie
                    )
        self.arrived.set()

    def _note(self, folder: str, name: str, mask: int, cookie: int) -> None:
        path = os.path.join(folder, name)
        if not name:  # Its parent's watch says the same of any folder but the root.
            if folder == self._root and mask & DELETE_SELF:
                self._add("remove", folder)
        elif name.startswith(DRAFT):
            self._upload = (cookie, name) if mask & MOVED_FROM else self._upload
        elif (
            mask & MOVED_TO and cookie == self._upload[0]
        ):  # An upload shows as the write that it stands for.
            for change in (
                ("create", "chmod", "write") if self._upload[1].startswith(DRAFT_OF_NEW) else ["write"]
            ):
                self._add(change, path)
        else:
            self._add(CHANGES[mask & sum(CHANGES)], path)
            if self._recursive and mask & IS_FOLDER and mask & (CREATE | MOVED_TO):
                with contextlib.suppress(OSError):
                    self._watch(path, announce=bool(mask & CREATE))

    def _add(self, change: str, path: str) -> None:
        self._overflowed |= len(self._waiting) >= MAX_WAITING
        if not self._overflowed and not os.path.basename(path).startswith(DRAFT):
            event: Event = {"change": change, "name": os.path.relpath(path, self._root), "entry": None}
            if self._describes and change not in ("remove", "rename"):
                with contextlib.suppress(OSError):
                    event["entry"] = describe(path)
            self._waiting.append(event)

    async def hand_over(self, stream: Stream) -> None:
        self._read()
        self.arrived.clear()
        if self._overflowed:
            self._overflowed = False
            self._waiting.clear()
            raise StreamError("failed", f"More than {MAX_WAITING} changes waited, and were dropped.")
        for _ in range(len(self._waiting)):
            await stream.send_event("item", **self._waiting.popleft())


class Watchers:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._watchers: dict[str, Watcher] = {}

    def _make(self, request: Event) -> str:
        if len(self._watchers) >= MAX_WATCHERS:
            raise StreamError("busy", f"A sandbox has at most {MAX_WATCHERS} watchers.")
        with self._files.target(request) as (path, _):
            self._watchers[key := os.urandom(8).hex()] = Watcher(os.path.normpath(path), request)
        return key

    def _find(self, request: Event) -> Watcher:
        if not (watcher := self._watchers.get(request["watcher"])):
            raise StreamError("not_found", "There is no such watcher.")
        return watcher

    async def watch(self, request: Event, stream: Stream) -> None:
        """Send each change, for as long as the stream lasts."""
        watcher = self._watchers[key := self._make(request)]
        try:
            await stream.send_event("opened")
            while await watcher.arrived.wait():
                await watcher.hand_over(stream)
        finally:
            self._watchers.pop(key).close()

    async def create(self, request: Event, stream: Stream) -> None:
        await stream.send_event("done", watcher=self._make(request))

    async def poll(self, request: Event, stream: Stream) -> None:
        await self._find(request).hand_over(stream)
        await stream.send_event("done")

    async def remove(self, request: Event, stream: Stream) -> None:
        self._find(request).close()
        del self._watchers[request["watcher"]]
        await stream.send_event("done")
