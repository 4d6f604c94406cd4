import hashlib
import os
import subprocess

import pytest

from cubespec import folder_streams
from tests.support.waiting import until


@pytest.fixture
def cluster(shared_cluster):
    return shared_cluster


@pytest.fixture
def files(cluster, box):
    def request(method, path, content=None, **query):
        return cluster.api.request(
            method, f"sandboxes/{box['id']}/files/", params={"path": path, **query}, content=content
        )

    return request


@pytest.mark.parametrize(
    "data", [b"", b"\xef\xbb\xbfline\r\n\0", os.urandom(20 << 20)], ids=["empty", "odd", "large"]
)
def test_bytes_go_in_and_come_out_the_same(cluster, box, files, data):
    assert files("PUT", "data", iter([data[:1], data[1:]])).json()["size"] == len(data)
    assert cluster.shell(box, "sha256sum < data").split()[0] == hashlib.sha256(data).hexdigest()
    assert files("GET", "/home/user/data").content == data


def test_an_upload_makes_its_folders_and_belongs_to_the_user(cluster, box, files):
    name = "deep/er/<b>a 'nä?me' #%41\n.txt"
    assert files("PUT", name, b"x", mode="750").json()["path"] == f"/home/user/{name}"
    assert cluster.shell(box, "stat -c '%U %a' deep deep/er/*").splitlines() == ["user 755", "user 750"]
    assert files("PUT", name, b"replaced").json()["mode"] == "0750"


def test_a_download_cannot_become_a_page(files):
    files("PUT", "page.html", b"<script>")
    headers = files("GET", "page.html").headers
    assert (headers["content-type"], headers["content-disposition"]) == (
        "application/octet-stream",
        "attachment",
    )


@pytest.mark.parametrize(
    ("method", "path", "status", "says"),
    [
        ("GET", "/absent", 404, "/absent: No such file"),
        ("GET", "/etc", 400, "Is a directory"),
        ("GET", "/dev/zero", 400, "Not a regular file"),
        ("GET", "", 400, "path:"),
        ("PUT", "/etc", 400, "Is a directory"),
        ("PUT", "/etc/passwd/below", 400, "/etc/passwd/below: Not a directory"),
    ],
)
def test_a_path_that_will_not_do_says_why(files, method, path, status, says):
    response = files(method, path)
    assert response.status_code == status
    assert says in response.json()["message"]


def test_a_broken_upload_leaves_the_old_file(cluster, box, files):
    def drafts():
        return cluster.shell(box, "find kept -name '.upload-*'")

    def half():
        yield b"new" * 100_000
        until(drafts)
        raise InterruptedError

    files("PUT", "kept/file", b"old")
    with pytest.raises(InterruptedError):
        files("PUT", "kept/file", half())
    until(lambda: not drafts())
    assert files("GET", "kept/file").content == b"old"


def test_cp_copies_a_tree_both_ways(cluster, box, tmp_path):
    tree = tmp_path / "tree"
    (tree / "empty").mkdir(parents=True)
    (tree / "run me.sh").write_text("#!/bin/sh\necho ran\n")
    (tree / "run me.sh").chmod(0o755)
    (tree / "link").symlink_to("run me.sh")
    assert cluster.cli("cp", tree, f"{box['name']}:/tmp").stderr == b""
    assert cluster.shell(box, "/tmp/tree/link") == "ran"

    assert cluster.cli("cp", f"{box['name']}:/tmp/tree", tmp_path / "back").stderr == b""
    back = tmp_path / "back"
    assert sorted(os.listdir(back)) == ["empty", "link", "run me.sh"]
    assert (os.readlink(back / "link"), os.access(back / "run me.sh", os.X_OK)) == ("run me.sh", True)


def test_cp_writes_through_no_link_that_a_guest_planted(cluster, box, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    for script in (
        f"mkdir /tmp/trap; ln -s {outside} /tmp/trap/door",
        "cd /tmp/trap; rm door; mkdir door; : > door/in",
    ):
        cluster.shell(box, script)
        assert cluster.cli("cp", f"{box['name']}:/tmp/trap", tmp_path).returncode == 0
    assert (os.listdir(outside), os.listdir(tmp_path / "trap/door")) == ([], ["in"])


def test_cp_takes_pipes_and_names_what_is_missing(cluster, box, tmp_path):
    cluster.cli("cp", "-", f"{box['name']}:piped", stdin=b"through")
    assert cluster.cli("cp", f"{box['name']}:piped", "-").stdout == b"through"
    assert b"absent: No such file" in cluster.cli("cp", f"{box['name']}:absent", tmp_path / "x").stderr
    assert b"absent: No such file" in cluster.cli("cp", tmp_path / "absent", f"{box['name']}:").stderr
    assert os.listdir(tmp_path) == []


def test_cp_keeps_modes_times_and_odd_names_both_ways(cluster, box, tmp_path):
    def described(top):
        listing = ["find", ".", "-printf", "%p %m %Ts %l\\n"]
        return sorted(subprocess.run(listing, cwd=top, capture_output=True, check=True).stdout.splitlines())

    (closed := tmp_path / "kept/closed").mkdir(parents=True)
    odd = closed / os.fsdecode(b"men\xfc %41")
    odd.write_text("x")
    (closed / "link").symlink_to(odd.name)
    odd.chmod(0o640)
    for number, path in enumerate((odd, closed / "link", closed, closed.parent), 1):
        os.utime(path, (1000 * number, 1000 * number), follow_symlinks=False)
    closed.chmod(0o550)
    cluster.said("cp", closed.parent, f"{box['name']}:/tmp")
    (back := tmp_path / "back").mkdir()
    for _ in ("anew", "over the first copy"):
        cluster.said("cp", f"{box['name']}:/tmp/kept", back)
        assert described(back / "kept") == described(closed.parent)
    assert cluster.shell(box, "stat -c '%a %Y' /tmp /tmp/kept/closed").split()[::2] == ["1777", "550"]


def test_cp_names_an_entry_that_it_cannot_copy_and_copies_the_rest(cluster, box, tmp_path):
    (tree := tmp_path / "clash").mkdir()
    for name in "abc":
        (tree / name).write_text("here")
    cluster.shell(box, "mkdir -p /tmp/clash/b")
    for source, destination, says in (
        (tree, f"{box['name']}:/tmp", b"/tmp/clash/b: Is a directory"),
        (f"{box['name']}:/tmp/clash", tmp_path, b"clash/b: File exists"),
    ):
        result = cluster.cli("cp", source, destination)
        assert (result.returncode, says in result.stderr) == (1, True), result.stderr
        cluster.shell(box, "grep -q here /tmp/clash/c && echo and there >> /tmp/clash/c")
    assert (tree / "c").read_text() == "hereand there\n"


def test_a_folder_that_is_cut_short_or_garbled_spoils_no_file(cluster, box, tmp_path):
    cluster.shell(box, "mkdir whole; echo old > whole/b")
    for name in "ab":
        (tmp_path / name).write_text("new\n")
    stream = b"".join(folder_streams.pack(str(tmp_path)))
    for body, says in (
        (stream[: -folder_streams.HEADER.size], "cut short"),
        (b"\xff" * 99, "not the stream"),
    ):
        refused = cluster.api.put(f"sandboxes/{box['id']}/folder/", params={"path": "whole"}, content=body)
        assert (refused.status_code, says in refused.json()["message"]) == (400, True)
    assert cluster.shell(box, "ls -A whole; cat whole/*").split() == ["a", "b", "new", "old"]
