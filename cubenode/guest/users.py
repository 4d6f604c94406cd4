"""Accounts of the sandbox's image, read from its own files: its C library may not be the agent's."""

from dataclasses import dataclass, replace
from pathlib import Path

from cubespec.streams import StreamError


@dataclass(frozen=True)
class User:
    name: str
    uid: int
    gid: int
    groups: list[int]
    home: str
    shell: str


def _rows(path: str, width: int) -> list[list[str]]:
    try:
        lines = Path(path).read_text(errors="replace").splitlines()
    except FileNotFoundError:
        return []
    return [row for line in lines if len(row := line.split(":")) == width and row[2].isdecimal()]


class Names:
    """Of users and groups, by their numbers."""

    def __init__(self) -> None:
        self._users = {int(row[2]): row[0] for row in reversed(_rows("/etc/passwd", 7))}
        self._groups = {int(row[2]): row[0] for row in reversed(_rows("/etc/group", 4))}

    def user(self, uid: int) -> str:
        return self._users.get(uid, str(uid))

    def group(self, gid: int) -> str:
        return self._groups.get(gid, str(gid))


def find_user(given: str) -> User:
    """`user[:group]`, each a name or a number. As in a container, a number needs no account."""
    name, _, group = given.partition(":")
    user = _account(name)
    if not group:
        return user
    gid = next((row[2] for row in _rows("/etc/group", 4) if row[0] == group), group)
    if not _is_id(gid):
        raise StreamError("invalid", f"The sandbox has no group named {group!r}.")
    return replace(user, gid=int(gid), groups=[int(gid)])


def _account(name_or_id: str) -> User:
    for name, _, uid, gid, _, home, shell in _rows("/etc/passwd", 7):
        if name_or_id in (name, uid) and gid.isdecimal():
            groups = [int(row[2]) for row in _rows("/etc/group", 4) if name in row[3].split(",")]
            return User(name, int(uid), int(gid), [int(gid), *groups], home or "/", shell or "/bin/sh")
    if name_or_id in ("root", "0"):
        return User("root", 0, 0, [0], "/", "/bin/sh")
    if _is_id(name_or_id):
        return User(name_or_id, int(name_or_id), 0, [0], "/", "/bin/sh")
    raise StreamError("invalid", f"The sandbox has no user named {name_or_id!r}.")


def _is_id(text: str) -> bool:
    return text.isascii() and text.isdecimal() and len(text) <= 10 and int(text) < 2**31
