import asyncio

import pytest

from cubenode import logs
from cubenode.logs import Log


def read(log, tail=None):
    async def collect():
        return b"".join([chunk async for chunk in log.read(tail=tail, follow=False)])

    return asyncio.run(collect())


@pytest.mark.parametrize(
    ("written", "tail", "expected"),
    [
        (b"", 1, b""),
        (b"a\nb\n", 0, b""),
        (b"a\nb\n", 1, b"b\n"),
        (b"a\nb", 1, b"b"),
        (b"a\nb", 0, b""),
        (b"a\n\n", 1, b"\n"),
        (b"a\nb\n", 9, b"a\nb\n"),
    ],
)
def test_tail_counts_lines(tmp_path, written, tail, expected):
    log = Log(tmp_path / "main.log")
    log.append(written)
    assert read(log, tail) == expected


def test_a_log_keeps_the_newest_in_bounded_space_and_across_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "SEGMENT_BYTES", 100)
    log, lines = Log(tmp_path / "main.log"), [b"line %04d\n" % number for number in range(95)]
    for line in lines:
        log.append(line)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 200
    for each in (log, Log(tmp_path / "main.log")):
        assert read(each) == b"".join(lines[80:])
        assert read(each, 7) == b"".join(lines[-7:])


def test_a_follower_misses_nothing_across_a_rotation(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "SEGMENT_BYTES", 10)

    async def follow():
        log = Log(tmp_path / "main.log")
        chunks = log.read(tail=None, follow=True)
        for number in range(9):
            waiting = asyncio.ensure_future(anext(chunks))
            log.append(b"line %d\n" % number)
            assert await waiting == b"line %d\n" % number
        log.end()
        assert [chunk async for chunk in chunks] == []

    asyncio.run(follow())


def test_the_ending_is_plain_text(tmp_path):
    log = Log(tmp_path / "console.log")
    log.append(b"\x1b[2Jpanic\0 \xff\n")
    assert log.ending() == "[2Jpanic \ufffd"
