"""The users and groups of a root that is being built, read and added without a VM."""

import re
import time
from dataclasses import replace
from typing import NamedTuple

from apps.builds.errors import BuildError
from apps.builds.root import Entry, Root, file_entry

PASSWD, GROUP = "/etc/passwd", "/etc/group"
FIRST_ID = 1000


class Account(NamedTuple):
    uid: int
    gid: int
    home: str = "/"


def _text(root: Root, path: str) -> bytes:
    entry = root.find(root.resolve(path))
    return b"".join(entry.chunks()) if entry and entry.size < 1 << 24 else b""


def _rows(root: Root, path: str, length: int) -> list[list[str]]:
    rows = (line.split(":") for line in _text(root, path).decode(errors="replace").splitlines())
    return [row for row in rows if len(row) == length and _is_id(row[2])]


def _is_id(text: str) -> bool:
    return bool(re.fullmatch("[0-9]{1,10}", text)) and int(text) < 2**32


def files(root: Root) -> list[Entry]:
    """Those whose contents are read here."""
    found = [root.find(root.resolve(path)) for path in (PASSWD, GROUP)]
    return [*filter(None, found), *(it for _, it in (root.folder("/etc/skel") or Entry()).walk())]


def look_up(root: Root, given: str) -> Account:
    """`user[:group]`, each a name or a number. A number needs no account."""
    name, _, group = given.partition(":")
    row = next((it for it in _rows(root, PASSWD, 7) if name in (it[0], it[2]) and _is_id(it[3])), None)
    if row:
        account = Account(int(row[2]), int(row[3]), row[5] or "/")
    elif _is_id(number := "0" if name in ("root", "") else name):
        account = Account(int(number), int(number))
    else:
        raise BuildError(f"The image has no user named {name[:80]!r}.")
    gid = next((it[2] for it in _rows(root, GROUP, 4) if it[0] == group), "0" if group == "root" else group)
    if group and not _is_id(gid):
        raise BuildError(f"The image has no group named {group[:80]!r}.")
    return account._replace(gid=int(gid)) if group else account


def _append(root: Root, path: str, line: str) -> None:
    text = _text(root, path)
    text += b"\n" * (text[-1:] not in (b"", b"\n")) + f"{line}\n".encode()
    root.add(root.resolve(path), file_entry(text, modified=int(time.time())))


def add(root: Root, given: str, *, may_sudo: bool) -> None:
    """Unless the image has it. One that may use sudo may also write where E2B lets it."""
    name, users, groups = given.partition(":")[0], _rows(root, PASSWD, 7), _rows(root, GROUP, 4)
    if name == "root" or _is_id(name):
        return
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.-]{0,31}", name):
        raise BuildError(f"{name[:80]!r} cannot be the name of a user.")
    if not any(row[0] == name for row in users):
        _create(root, name, users, groups)
    if may_sudo:
        rule = f"{name} ALL=(ALL:ALL) NOPASSWD: ALL\n".encode()
        root.add(f"/etc/sudoers.d/{name.replace('.', '_')}", file_entry(rule, 0o440))
        _open_to_all(root)


def _create(root: Root, name: str, users: list[list[str]], groups: list[list[str]]) -> None:
    taken = {int(row[2]) for row in users + groups}
    uid = min(set(range(FIRST_ID, FIRST_ID + len(taken) + 1)) - taken)
    gid = next((int(row[2]) for row in groups if row[0] == name), uid)
    if not users:
        _append(root, PASSWD, "root:*:0:0::/root:/bin/sh")
    # With * for its password, it needs no line in /etc/shadow.
    shell = "/bin/bash" if root.find("/bin/bash") else "/bin/sh"
    _append(root, PASSWD, f"{name}:*:{uid}:{gid}::/home/{name}:{shell}")
    if gid == uid:
        _append(root, GROUP, f"{name}:*:{gid}:")
    home = root.folder(f"/home/{name}") or Entry()
    root.add(f"/home/{name}", replace(home, uid=uid, gid=gid))
    for path, entry in (root.folder("/etc/skel") or Entry()).walk():
        if not root.find(f"/home/{name}/{path}"):
            root.add(f"/home/{name}/{path}", replace(entry, uid=uid, gid=gid, children={}))


def _open_to_all(root: Root) -> None:
    """So that pip and npm install globally without sudo. Changing only the folders copies no file."""
    for top in ("/usr/local", "/code"):
        folder = root.folder(top, make=Entry())
        assert folder
        for path, entry in [("", folder), *folder.walk()]:
            if entry.is_folder and entry.mode != 0o777:
                root.add(f"{root.resolve(top)}/{path}", replace(entry, mode=0o777))
