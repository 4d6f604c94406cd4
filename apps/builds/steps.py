"""Runs a recipe's steps in a sandbox, and takes what they changed, which is only the guest's word."""

import asyncio
import contextlib
import functools
import tarfile
from collections.abc import AsyncIterator
from typing import IO, Annotated, Literal

from pydantic import BaseModel, Field

from apps.builds.errors import BuildError
from apps.builds.root import ATTRIBUTE, KEPT_ATTRIBUTES, MAX_BYTES, Entry, Root
from apps.builds.workshop import Workshop
from apps.sandboxes import guest
from apps.sandboxes.guest import RawText
from apps.sandboxes.models import Sandbox
from cubespec.streams import Kind, decode_event
from cubespec.templates import Recipe, RecipeFile

STEP_SECONDS = 4 * 3600
INSTALL = """
if command -v apt-get >/dev/null; then
  export DEBIAN_FRONTEND=noninteractive
  apt-get update -q && apt-get install -qy --no-install-recommends "$@" && apt-get clean
elif command -v apk >/dev/null; then apk add --no-cache "$@"
elif command -v dnf >/dev/null; then dnf install -y "$@" && dnf clean all
else echo "The image has none of apt-get, apk and dnf." >&2; exit 127
fi"""
TYPES = {"file": tarfile.REGTYPE, "directory": tarfile.DIRTYPE, "link": tarfile.SYMTYPE}

Id = Annotated[int, Field(ge=0, lt=2**32)]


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


async def run_steps(workshop: Workshop, sandbox: Sandbox, recipe: Recipe) -> None:
    if names := recipe.packages:
        await _run(workshop, sandbox, f"Installing {' '.join(names)}", "sh", "-c", INSTALL, "sh", *names)
    if names := recipe.python_packages:
        pip = ("python3", "-m", "pip", "install", "--no-cache-dir", "--root-user-action=ignore")
        await _run(workshop, sandbox, f"Installing {' '.join(names)} with pip", *pip, *names)
    for file in recipe.files:
        workshop.announce(f"Writing {file.path}")
        await guest.upload(sandbox, _contents(workshop, file), path=file.path, mode=int(file.mode, 8))
    for command in recipe.commands:
        await _run(workshop, sandbox, f"Running {command}", "sh", "-c", command)


async def _run(workshop: Workshop, sandbox: Sandbox, step: str, *command: str) -> None:
    workshop.announce(step)
    stream, _ = await guest.begin(sandbox, "exec", command=command, user="root", timeout=STEP_SECONDS)
    async for event in guest.exec_events(stream, b""):
        workshop.write(event.get("data", ""))
    if event["exit_code"]:
        how = "timed out" if event["timed_out"] else f"ended with status {event['exit_code']}"
        raise BuildError(f"{step[:200]} {how}.")


async def _contents(workshop: Workshop, file: RecipeFile) -> AsyncIterator[bytes]:
    if file.upload:
        with (await workshop.fetch(file.upload, "upload")).open("rb") as source:
            while chunk := await asyncio.to_thread(source.read, 1 << 20):
                yield chunk
    else:
        yield (file.content or "").encode()


def _at(spool: IO[bytes], offset: int) -> IO[bytes]:
    spool.seek(offset)
    return spool


async def take_changes(workshop: Workshop, sandbox: Sandbox, root: Root) -> None:
    workshop.announce("Taking what the steps changed")
    spool, entry = workshop.held.enter_context((workshop.folder / "changes").open("w+b")), Entry()
    with contextlib.closing((await guest.begin(sandbox, "export_changes"))[0]) as stream:
        while True:
            kind, payload = await stream.receive()
            if kind is not Kind.EVENT:
                entry.size += spool.write(payload)
                if spool.tell() > MAX_BYTES or entry.type != tarfile.REGTYPE:
                    raise BuildError(f"The steps may write at most {MAX_BYTES >> 30} GiB, to files.")
            elif (event := decode_event(payload))["event"] == "done":
                return
            else:
                entry = _apply(root, guest.checked(Change, event))
                entry.open = functools.partial(_at, spool, spool.tell())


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
