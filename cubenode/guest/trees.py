"""Copying and removing a file or a folder with all that is in it."""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterator


def walk(top: str) -> Iterator[str]:
    """It and all that is below it, each folder before what it holds. Links are not followed."""
    waiting = [top]
    while waiting:
        yield (path := waiting.pop())
        if os.path.isdir(path) and not os.path.islink(path):
            waiting += (os.path.join(path, name) for name in os.listdir(path))


def copy(source: str, target: str) -> None:
    """With owners, modes, times, extended attributes and hard links. The target must not exist."""
    first_names: dict[tuple[int, int], str] = {}
    made = []
    for path in walk(source):
        status, new = os.lstat(path), target + path.removeprefix(source)
        is_folder = stat.S_ISDIR(status.st_mode)
        if is_folder:
            os.mkdir(new, 0o700)
        elif status.st_nlink > 1 and first_names.setdefault((status.st_dev, status.st_ino), new) != new:
            os.link(first_names[status.st_dev, status.st_ino], new, follow_symlinks=False)
        elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            shutil.copyfile(path, new, follow_symlinks=False)
        else:
            os.mknod(new, status.st_mode, status.st_rdev)
        made.append((path, new, status))
    for path, new, status in made:  # Last, since filling a folder changes its time.
        os.lchown(new, status.st_uid, status.st_gid)
        shutil.copystat(path, new, follow_symlinks=False)


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(path).st_mode):
            shutil.rmtree(path)
        else:
            os.unlink(path)
