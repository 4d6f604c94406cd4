"""Runs steps in a sandbox, and takes what they changed, which is only the guest's word."""

import contextlib
import functools
import hashlib
import os
import tarfile
from typing import IO, Annotated, Any, Literal

from pydantic import BaseModel, Field

from apps.builds.errors import BuildError, Interrupted
from apps.builds.plan import Mount, Run
from apps.builds.root import ATTRIBUTE, KEPT_ATTRIBUTES, MAX_BYTES, Changes, Entry, Listing, Root
from apps.builds.secrets import Redaction
from apps.builds.workspace import Workspace
from apps.common.database import in_database
from apps.sandboxes.for_guests import guest
from apps.sandboxes.for_guests.guest import RawText
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import State
from cubespec.streams import Event, Kind, StreamError, decode_event

STEP_SECONDS = 4 * 3600
LOST_SANDBOX = ("disconnected", "paused", "not_running", "unavailable")
TYPES = {"file": tarfile.REGTYPE, "directory": tarfile.DIRTYPE, "link": tarfile.SYMTYPE}

Id = Annotated[int, Field(ge=0, lt=2**32)]


class Removal(BaseModel):
    path: RawText


class Change(BaseModel):
    path: RawText
    type: Literal["file", "directory", "link", "hard_link", "other"]
    mode: Annotated[int, Field(ge=0, le=0o7777)]
    uid: Id
    gid: Id
    modified: int
    replaces: bool
    link_to: RawText = ""
    attributes: dict[RawText, Annotated[str, Field(pattern=r"^([0-9a-f]{2})*$", max_length=8192)]] = Field(
        max_length=32
    )


class Vm:
    """A sandbox for the steps, whose root is kept the same as a root in memory."""

    def __init__(self, workspace: Workspace, sandbox: Sandbox, known: Listing) -> None:
        self._workspace, self._sandbox = workspace, sandbox
        self.known = known  # What its root holds.
        self._caches: set[str] = set()

    async def put(self, changes: Changes) -> None:
        """The next `take` leaves them out, and also what the guest has written as it started."""
        await self._send(changes, "import_changes")

    async def mount(self, mount: Mount, top: Entry) -> None:
        """Until the step ends."""
        name = hashlib.sha256(mount.cache.encode()).hexdigest() if mount.cache else os.urandom(8).hex()
        contents: Changes = [] if name in self._caches else [("", top), *top.walk()]
        self._caches.add(name)
        await self._send(contents, "mount_for_step", name=name, path=mount.path, is_kept=bool(mount.cache))

    async def _send(self, changes: Changes, operation: str, **arguments: Any) -> None:
        stream, _ = await guest.start_operation(self._sandbox, operation, **arguments)
        first_names: dict[Entry, str] = {}
        with contextlib.closing(stream):
            with contextlib.suppress(StreamError):  # The answer says why.
                for path, entry in changes:
                    first = first_names.setdefault(entry, path) if entry else path
                    link = {"type": "hard_link", "link_to": f"/{first}"} if first != path else {}
                    await stream.send_event("item", path=f"/{path}", **_described(entry) | link)
                    for chunk in entry.chunks() if entry and not link else ():
                        await stream.send_bytes(Kind.INPUT, chunk)
                await stream.send_event("end_input")
            await stream.receive_event("done")

    async def run(self, step: Run, redacted: Redaction | None = None) -> None:
        redacted = redacted or Redaction(())
        setting = {"env": step.proxies | step.env, "user": step.user, "workdir": step.workdir}
        for number, command in enumerate(step.commands):
            if number:
                self._workspace.announce(command.title)
            stream, _ = await guest.start_operation(
                self._sandbox, "exec", command=command.words, timeout=STEP_SECONDS, **setting
            )
            async for event in guest.exec_events(stream, b""):
                self._workspace.write(redacted(event.get("data", ""), is_last="exit_code" in event))
            # An eviction begins with SIGTERM, after which no status says how the command would have ended.
            await in_database(self._sandbox.refresh_from_db, fields=["state", "message"])
            if self._sandbox.state != State.RUNNING:
                raise Interrupted(self._sandbox.message)
            if event["exit_code"]:
                how = "timed out" if event["timed_out"] else f"ended with status {event['exit_code']}"
                how = "ran out of memory" if event.get("out_of_memory") else how
                raise BuildError(f"{command.title[:200] or 'The command'} {how}.")

    async def take(self, root: Root) -> None:
        """Ends the step, and applies what it changed."""
        spool, entry = self._workspace.held.enter_context(self._workspace.new_path().open("w+b")), Entry()
        with contextlib.closing((await guest.start_operation(self._sandbox, "export_changes"))[0]) as stream:
            while True:
                kind, payload = await stream.receive()
                if kind is not Kind.EVENT:
                    entry.size += spool.write(payload)
                    if spool.tell() > MAX_BYTES or entry.type != tarfile.REGTYPE:
                        raise BuildError(f"A step may write at most {MAX_BYTES >> 30} GiB, to files.")
                elif (event := decode_event(payload))["event"] == "done":
                    break
                elif event["event"] == "removed":
                    root.remove(guest.checked(Removal, event).path)
                else:
                    entry = _apply(root, guest.checked(Change, event))
                    entry.open = functools.partial(_at, spool, spool.tell())
        self.known = root.listing()


def _described(entry: Entry | None) -> Event:
    if entry is None:
        return {"type": "other"}
    return {
        "type": next((name for name, kind in TYPES.items() if kind == entry.type), "pipe"),
        **{name: getattr(entry, name) for name in ("mode", "uid", "gid", "modified", "link_to")},
        "attributes": {
            name.removeprefix(ATTRIBUTE): value.encode(errors="surrogateescape").hex()
            for name, value in entry.attributes.items()
        },
    }


def _at(spool: IO[bytes], offset: int) -> IO[bytes]:
    spool.seek(offset)
    return spool


def _apply(root: Root, change: Change) -> Entry:
    entry = Entry(TYPES.get(change.type, b""), change.mode, change.uid, change.gid, change.modified % 2**32)
    entry.link_to = change.link_to[:4096]
    entry.attributes = {
        key: bytes.fromhex(value).decode(errors="surrogateescape")
        for name, value in change.attributes.items()
        if (key := ATTRIBUTE + name).startswith(KEPT_ATTRIBUTES)
    }
    if change.type == "hard_link":
        root.link(change.path, change.link_to)
    elif change.type == "other":
        root.remove(change.path)
    else:
        root.add(change.path, entry, replaces=change.replaces)
    return entry
