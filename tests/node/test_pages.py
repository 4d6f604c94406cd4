import mmap
import os

import pytest
import zstandard

from cubenode.errors import NodeError
from cubenode.vm import pages
from cubenode.vm.pages import PAGE, WINDOW

SIZE = 3 * WINDOW


@pytest.fixture
def memory(tmp_path):
    with (path := tmp_path / "memory").open("wb") as file:
        file.truncate(SIZE)
        for offset in (0, WINDOW - 1, SIZE - 2):
            os.pwrite(file.fileno(), b"ab", offset)
    return path


def test_a_file_is_packed_without_its_zeros(memory, tmp_path):
    pages.pack_file(memory, tmp_path / "pack")
    runs = zstandard.decompress((tmp_path / "pack").read_bytes().removeprefix(pages.COMPRESSED_MAGIC), SIZE)
    assert 4 * PAGE < len(runs) < 5 * PAGE
    pages.unpack_file(tmp_path / "pack", tmp_path / "copy", SIZE)
    assert (tmp_path / "copy").read_bytes() == memory.read_bytes()


def test_only_what_a_private_mapping_changed_is_packed(memory, tmp_path):
    pack, pid = tmp_path / "pack", os.getpid()
    with memory.open("rb") as file:
        with mmap.mmap(file.fileno(), SIZE, access=mmap.ACCESS_COPY) as clone:
            clone[:2], clone[2 * WINDOW - 1 : 2 * WINDOW + 1] = b"\0\0", b"cd"
            expected = clone[:]
            pages.pack_changes(pid, memory, SIZE, pack)
        assert 3 * PAGE < pack.stat().st_size < 4 * PAGE
        with mmap.mmap(file.fileno(), SIZE, access=mmap.ACCESS_COPY) as resumed:
            pages.apply_changes(pack, pid, memory, SIZE)
            assert resumed[:] == expected != memory.read_bytes()


@pytest.mark.parametrize(
    "content",
    [
        b"other",
        pages.COMPRESSED_MAGIC + b"not compressed",
        pages.MAGIC + b"cut",
        pages.MAGIC + pages.RUN.pack(0, 9) + b"cut",
        pages.MAGIC + pages.RUN.pack(SIZE, 1) + b"x",
    ],
)
def test_a_damaged_pack_is_refused(content, tmp_path):
    (tmp_path / "pack").write_bytes(content)
    with pytest.raises(NodeError):
        pages.unpack_file(tmp_path / "pack", tmp_path / "copy", SIZE)
