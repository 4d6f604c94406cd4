"""The file: a ZIP whose manifest has the SHA-256 of every other member. Members pass through as streams."""

import contextlib
import hashlib
import json
import os
import re
import tempfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO

from cryptography.exceptions import InvalidTag

from cubespec.encryption import Keys, UnknownKey
from cubeweb import configuration
from cubeweb.backups.disk import sync
from cubeweb.backups.manifest import FORMAT, MANIFEST, Manifest
from cubeweb.cli.errors import CommandError

CHUNK = 1 << 20
ENCRYPTED_AS = "backup"
SAFE_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*", re.ASCII)
# All that zipfile raises for wrong bytes. A flipped flag reads as a password, or as another compression.
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, KeyError, RuntimeError, OSError)

Earlier = Mapping[tuple[str, str], str]  # The archive that holds a member, by the member's name and digest.


class Writer:
    def __init__(self, packed: zipfile.ZipFile, earlier: Earlier | None = None) -> None:
        self._packed, self._earlier = packed, earlier or {}
        self._digests: dict[str, str] = {}
        self._inherited: dict[str, list[str]] = defaultdict(list)

    def inherit(self, name: str, digest: str) -> bool:
        """Refer to an earlier archive's member, if one has this very content."""
        if holder := self._earlier.get((name, digest)):
            self._digests[name] = digest
            self._inherited[holder].append(name)
        return bool(holder)

    def add(self, name: str, chunks: Iterable[bytes]) -> str:
        """Returns its digest."""
        seen = hashlib.sha256()
        with self._packed.open(name, "w", force_zip64=True) as member:
            for chunk in chunks:
                seen.update(chunk)
                member.write(chunk)
        self._digests[name] = seen.hexdigest()
        return self._digests[name]

    def finish(self, manifest: Manifest) -> None:
        manifest.members, manifest.inherited = self._digests, dict(self._inherited)
        self._packed.writestr(MANIFEST, manifest.model_dump_json(indent=1))


def _encrypting(file: IO[bytes]) -> contextlib.AbstractContextManager[IO[bytes]]:
    if not configuration.encrypts("backups"):
        return contextlib.nullcontext(file)
    return Keys(configuration.encryption_keys()).writer(file, ENCRYPTED_AS)


@contextlib.contextmanager
def create(path: Path, earlier: Earlier | None = None) -> Iterator[Writer]:
    """It is private, and gets its name only when it is whole and on the disk."""
    if os.path.lexists(path):
        raise CommandError(f"{path} already exists. Choose another name.")
    try:
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.", suffix=".draft")
    except OSError as error:
        raise CommandError(f"Cannot write {path}: {error.strerror}") from None
    try:
        with (
            open(descriptor, "wb") as file,
            _encrypting(file) as target,
            zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packed,
        ):
            yield Writer(packed, earlier)
        sync(Path(draft))
        os.rename(draft, path)
        sync(path.parent)
    finally:
        Path(draft).unlink(missing_ok=True)


class Damaged(CommandError):
    def __init__(self, why: str) -> None:
        super().__init__(f"The archive is damaged: {why}.")


@contextlib.contextmanager
def _damage_explained(name: str) -> Iterator[None]:
    try:
        yield
    except DAMAGE:
        raise Damaged(f"{name} is missing or cannot be read") from None


class Member:
    def __init__(self, name: str, file: IO[bytes]) -> None:
        self.name, self.seen, self._file = name, hashlib.sha256(), file

    def read(self, count: int = CHUNK) -> bytes:
        with _damage_explained(self.name):
            self.seen.update(data := self._file.read(count))
        return data

    def readline(self) -> bytes:
        with _damage_explained(self.name):
            self.seen.update(line := self._file.readline())
        return line


class Reader:
    def __init__(self, packed: zipfile.ZipFile) -> None:
        self._packed = packed
        if unsafe := [name for name in packed.namelist() if not SAFE_NAME.fullmatch(name)]:
            raise CommandError(f"The archive has a member with an unsafe path: {unsafe[0]!r}")
        with _damage_explained(MANIFEST):
            stored = json.loads(packed.read(MANIFEST))
            if isinstance(stored, dict) and isinstance(stored["format"], int) and stored["format"] > FORMAT:
                raise CommandError("The archive is from a newer CubeWeb. Upgrade this one.")
            self.manifest = Manifest.model_validate(stored)
        self._holders: dict[str, zipfile.ZipFile] = {}

    def take_from(self, earlier: "Reader", names: Iterable[str]) -> bool:
        """Read these members from an earlier archive. Returns whether it has them, as they were."""
        held, wanted = set(earlier._packed.namelist()), self.manifest.members
        self._holders |= dict.fromkeys(names := list(names), earlier._packed)
        return all(it in held and earlier.manifest.members.get(it) == wanted.get(it) for it in names)

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[Member]:
        """What was read may be trusted only once the block has ended."""
        with _damage_explained(name):
            digest, file = self.manifest.members[name], self._holders.get(name, self._packed).open(name)
        with file:
            yield (member := Member(name, file))
            while member.read():
                pass
        if member.seen.hexdigest() != digest:
            raise Damaged(f"{name} has another checksum")

    def verify(self, name: str) -> None:
        with self.open(name):
            pass

    def text(self, name: str) -> str:
        with self.open(name) as member:
            data = member.read(-1)
        return data.decode(errors="surrogateescape")


@contextlib.contextmanager
def read(path: Path, scratch: Path | None = None) -> Iterator[Reader]:
    """An encrypted archive is first decrypted into a nameless file in `scratch`, since ZIP has to seek."""
    with contextlib.ExitStack() as held:
        try:
            file: IO[bytes] = held.enter_context(path.open("rb"))
        except OSError as error:
            raise CommandError(f"Cannot read {path}: {error.strerror}") from None
        try:
            if chunks := Keys(configuration.encryption_keys()).decrypted(file, ENCRYPTED_AS):
                if scratch:
                    scratch.mkdir(0o700, parents=True, exist_ok=True)
                (file := held.enter_context(tempfile.TemporaryFile(dir=scratch))).writelines(chunks)
        except UnknownKey as error:
            raise CommandError(f"Cannot read {path}. {error}") from None
        except InvalidTag:
            raise CommandError(f"{path} is cut short, or is damaged.") from None
        try:
            packed = held.enter_context(zipfile.ZipFile(file))
        except DAMAGE:
            raise CommandError(f"{path} is cut short, is damaged, or is not a backup.") from None
        yield Reader(packed)
