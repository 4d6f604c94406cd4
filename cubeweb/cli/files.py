"""The manifests that `-f` names."""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from cubeweb.cli.errors import CommandError
from cubeweb.cli.text import printable

MAX_BYTES = 8 << 20
MAX_FILES = 1000
SUFFIXES = (".yaml", ".yml", ".json")


def add_files(parser: argparse.ArgumentParser, *, required: bool) -> None:
    parser.add_argument(
        "-f",
        "--filename",
        action="append",
        required=required,
        metavar="PATH",
        help="a YAML or JSON file, a folder of them, or - for standard input",
    )
    parser.add_argument("-R", "--recursive", action="store_true", help="also read the folders in a folder")


def read_files(args: argparse.Namespace) -> list[tuple[str, bytes]]:
    files: list[tuple[str, bytes]] = []
    room = MAX_BYTES
    try:
        for path in (found for given in args.filename for found in _expand(given, args.recursive)):
            with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as stream:
                data = stream.read(room + 1)
            files.append(("<stdin>" if path == "-" else printable(path), data))
            if (room := room - len(data)) < 0 or len(files) > MAX_FILES:
                raise CommandError(
                    f"{path}: past the limit of {MAX_BYTES >> 20} MiB and {MAX_FILES} files in all."
                )
    except OSError as error:
        raise CommandError(f"{error.filename}: {error.strerror}") from None
    return files


def _expand(given: str, recursive: bool) -> list[str]:
    if "://" in given and not os.path.exists(given):
        raise CommandError(f"{given}: download it first, or pipe it to `-f -`.")
    if given == "-" or not os.path.isdir(given):
        return [given]
    if not (found := list(_walk(Path(given), recursive))):
        hint = "" if recursive else " Give -R to read its folders too."
        raise CommandError(f"{given} has no {', '.join(SUFFIXES)} file.{hint}")
    return found


def _walk(folder: Path, recursive: bool) -> Iterator[str]:
    """Hidden files are left out: editors and macOS keep theirs beside the real ones."""
    for path in sorted(it for it in folder.iterdir() if not it.name.startswith(".")):
        if not path.is_dir():
            yield from [str(path)] if path.suffix.lower() in SUFFIXES else []
        elif recursive and not path.is_symlink():
            yield from _walk(path, recursive)
