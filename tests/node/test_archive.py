"""What an agent packs of the emptyDirs, the next one unpacks."""

import os
import subprocess

import pytest

from cubenode.guest.archive import Unpacker, pack


def described(top):
    listing = ["find", ".", "-printf", r"%p %y %m %U %n %T@ %l\n"]
    return sorted(subprocess.run(listing, cwd=top, capture_output=True, check=True).stdout.splitlines())


@pytest.mark.parametrize("piece", [7, 1 << 20])
def test_a_tree_comes_back_whole_and_holes_take_no_room(tmp_path, piece):
    source, target, content = tmp_path / "source", tmp_path / "target", os.urandom(70_000)
    (closed := source / os.fsdecode(b"men\xfc")).mkdir(parents=True)
    with (sparse := closed / "sparse").open("wb") as file:
        file.seek(1 << 30)
        file.write(content)
        file.truncate(1 << 36)
    os.setxattr(sparse, "user.note", b"\0kept")
    os.link(sparse, source / "twin")
    os.mkfifo(source / "pipe")
    (source / "link").symlink_to("/nowhere")
    (source / "empty").touch()
    sparse.chmod(0o4750)
    closed.chmod(0o550)

    packed = b"".join(pack(str(source)))
    target.mkdir()
    unpacker = Unpacker(str(target))
    for start in range(0, len(packed), piece):
        unpacker.feed(packed[start : start + piece])
    unpacker.finish()
    assert (described(target), len(packed) < 1 << 20) == (described(source), True)
    with (target / "twin").open("rb") as file:
        assert (os.pread(file.fileno(), len(content), 1 << 30), file.seek(0, os.SEEK_END)) == (
            content,
            1 << 36,
        )
    assert os.getxattr(target / "twin", "user.note") == b"\0kept"


def test_a_copy_that_is_cut_short_is_refused(tmp_path):
    unpacker = Unpacker(str(tmp_path))
    unpacker.feed(b"".join(pack(str(tmp_path)))[:-1])
    with pytest.raises(OSError, match="cut short"):
        unpacker.finish()
