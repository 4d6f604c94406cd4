"""Layers become one root, and reach nothing outside it."""

import io
import tarfile

import pytest

from apps.builds.errors import BuildError
from apps.builds.root import Root
from tests.support.images import entry, layer, link


def flattened(*layers):
    """For each path: a file's bytes, a link's target, or None for a folder."""
    root, output = Root(), io.BytesIO()
    for entries in layers:
        root.add_layer(tarfile.TarFile(fileobj=io.BytesIO(layer(*entries))))
    root.write(output)
    output.seek(0)
    archive = tarfile.TarFile(fileobj=output)
    return {
        it.name: it.linkname if it.issym() else None if it.isdir() else archive.extractfile(it).read()
        for it in archive
    }


def test_whiteouts_hide_only_what_came_before():
    first = [entry("a/old", b"1"), entry("b/old", b"1"), entry("c/old", b"1"), entry("gone", b"1")]
    second = [
        entry("./a/new", b"2"),
        entry("a/.wh..wh..opq", b""),
        entry("b"),
        entry("c", b"2"),
        entry(".wh.gone", b""),
    ]
    assert flattened(first, second) == {"a": None, "a/new": b"2", "b": None, "b/old": b"1", "c": b"2"}


def test_a_hard_link_keeps_the_contents_that_it_was_made_for():
    first = [entry("a", b"1"), link("b", "./a", tarfile.LNKTYPE), link("c", "a", tarfile.LNKTYPE)]
    assert flattened(first, [entry("a", b"2")]) == {"a": b"2", "b": b"1", "c": b"1"}


def test_every_way_out_leads_back_inside(tmp_path):
    (outside := tmp_path / "outside").write_bytes(b"secret")
    ways_out = [link("up", "../../.."), link("there", str(tmp_path)), link("file", str(outside))]
    writes = [entry(name, b"x") for name in ("../../a", "/b", "up/c", "there/d", "file", "e/../../..")]
    root = flattened(
        ways_out, [*writes, entry("there/.wh.outside", b""), entry("null", type=tarfile.CHRTYPE)]
    )
    assert {name for name, content in root.items() if content == b"x"} == {
        "a",
        "b",
        "c",
        f"{tmp_path}/d"[1:],
        "file",
    }
    assert ("null" in root, list(tmp_path.iterdir()), outside.read_bytes()) == (False, [outside], b"secret")


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ([link("a", "/etc/passwd", tarfile.LNKTYPE)], "no file of the image"),
        ([link("a", "b"), link("b", "a"), entry("a/c", b"")], "loop of links"),
        ([entry("a" * 300, b"")], "too long"),
    ],
)
def test_a_layer_that_makes_no_sense_is_refused(entries, words):
    with pytest.raises(BuildError, match=words):
        flattened(entries)


def test_a_whiteout_does_not_follow_a_link_that_its_layer_replaces():
    first = [entry("v1/app", b"1"), link("current", "v1")]
    second = [entry("current"), entry("current/.wh..wh..opq", b""), entry("current/.wh.app", b"")]
    assert flattened(first, second) == {"v1": None, "v1/app": b"1", "current": None}
