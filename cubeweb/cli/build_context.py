"""A Dockerfile and its context, from this machine's files."""

import os
import posixpath
import re
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from e2b_dockerfile_utils import PatternMatcher, parse_heredoc

from cubespec.dockerfile import MAX_CHARACTERS, Dockerfile, flags_of, mounts_of
from cubespec.manifests.encoding import decode
from cubespec.manifests.errors import ManifestError
from cubeweb.cli.errors import CommandError

IGNORE_FILE = ".dockerignore"
_VARIABLE_PART = re.compile(r"""[$*?\[\\"'`]""")


def read_text(path: Path) -> str:
    with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
        data = file.read(4 * MAX_CHARACTERS + 4)
    try:
        text = decode(data, str(path))
    except ManifestError as error:
        raise CommandError(str(error)) from None
    if len(text) > MAX_CHARACTERS:
        raise CommandError(f"{path} may hold at most {MAX_CHARACTERS:,} characters.")
    return text


def ignored_by(dockerfile: Path, context: Path) -> PatternMatcher:
    """As with Docker, `NAME.dockerignore` beside the Dockerfile comes before the context's own."""
    candidates = Path(f"{dockerfile}{IGNORE_FILE}"), context / IGNORE_FILE
    path = next(filter(Path.exists, candidates), None)
    try:
        return PatternMatcher(read_text(path).splitlines() if path else [])
    except ValueError as error:
        raise CommandError(f"{path}: {error}") from None


def needed_paths(file: Dockerfile) -> set[str]:
    """What its steps may read: each source, up to the first name with a variable or a wildcard."""
    sources = []
    for instruction in (it for stage in file.stages for it in stage.instructions):
        if instruction.name in ("COPY", "ADD") and not flags_of(instruction).get("from"):
            sources += [
                it for it in instruction.args[:-1] if not (instruction.heredocs and parse_heredoc(it))
            ]
        mounts = [it for it in mounts_of(instruction) if it["type"] == "bind" and not it.get("from")]
        sources += [it.get("source", "") for it in mounts]
    fixed = (
        it[: found.start()].rpartition("/")[0] if (found := _VARIABLE_PART.search(it)) else it
        for it in sources
    )
    return {posixpath.normpath("/" + it.lstrip("/"))[1:] for it in fixed}


def _walk(context: Path, above: str, needed: set[str], ignored: PatternMatcher) -> Iterator[str]:
    for entry in sorted(os.scandir(context / above), key=lambda it: it.name):
        path = posixpath.join(above, entry.name)
        is_needed = any(
            not it or f"{path}/".startswith(f"{it}/") or it.startswith(f"{path}/") for it in needed
        )
        is_folder, is_ignored = entry.is_dir(follow_symlinks=False), ignored.matches(path)
        if is_needed and (not is_ignored or (is_folder and ignored.may_match_under(path))):
            inside = list(_walk(context, path, needed, ignored)) if is_folder else []
            yield from [path, *inside] if inside or not is_ignored else ()


def write_archive(context: Path, needed: set[str], ignored: PatternMatcher, output: IO[bytes]) -> None:
    """The same files give the same bytes, whoever owns them."""
    paths = list(_walk(context, "", needed, ignored))
    if any((context / path).is_symlink() and _may_be_followed(path, needed) for path in paths):
        paths = list(_walk(context, "", {""}, ignored))
    with tarfile.open(fileobj=output, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for path in paths:
            archive.add(context / path, path, recursive=False, filter=_without_owner)


def _may_be_followed(link: str, needed: set[str]) -> bool:
    """A link that a source names, or that a wildcard may match, can lead anywhere in the context."""
    return any(f"{it}/".startswith(f"{link}/") or it == posixpath.dirname(link) for it in needed)


def _without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", int(member.mtime)
    return member
