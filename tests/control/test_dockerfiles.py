"""What a Dockerfile makes, by the real builder. Those with RUN are among the tests on VMs."""

import gzip
import random

import pytest

from apps.builds.secrets import Redaction
from cubespec.messages import MAX_LAYERS
from tests.support.builds import URL, built, files_of, root_of, upload
from tests.support.images import entry, layer, link, oci_archive

pytestmark = pytest.mark.django_db(transaction=True)

ACCOUNTS = {
    "etc/passwd": b"root:x:0:0::/root:/bin/sh\napp:x:70:71::/srv:/bin/sh\n",
    "etc/group": b"staff:x:50:\n",
}
CONTEXT = layer(
    entry("a.txt", b"a", mode=0o640, uid=1000),
    entry("b.txt", b"b"),
    entry(".wh.hidden", b"not a whiteout"),
    entry("src/main.py", b"main"),
    entry("src/deep/é.py", b"deep"),
    entry("src/secret.key", b"key"),
    link("src/latest", "main.py"),
    link("current", "src/main.py"),
    entry("tool.tgz", gzip.compress(layer(entry("bin/tool", b"tool", uid=5)))),
    entry(".dockerignore", b"\xef\xbb\xbf**/*.key\r\nsrc/deep\r\n!src/deep/*.py\r\n"),
)


@pytest.fixture
def build(api, tmp_path):
    """Builds on the template `os`, in which /bin is a link."""
    base = layer(
        *(entry(*it) for it in ACCOUNTS.items()), entry("usr/bin/old", b"old"), link("bin", "usr/bin")
    )
    image = oci_archive(tmp_path / "os.tar", [base], Env=["FROM_IMAGE=1"], Cmd=["old"], WorkingDir="/usr")
    built(api, "os", archive=upload(image.read_bytes()))
    return lambda text, **more: built(api, "app", dockerfile=text, context=upload(CONTEXT), **more)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("COPY a.txt /x", {"x": b"a"}),
        ("COPY a.txt /x/", {"x/a.txt": b"a"}),
        ("COPY a.txt /etc", {"etc/a.txt": b"a"}),
        ("COPY ../a.txt .", {"usr/a.txt": b"a"}),
        ("WORKDIR x\nWORKDIR ../y\nCOPY a.txt z/", {"usr/y/z/a.txt": b"a"}),
        ("COPY *.txt none* /x/", {"x/a.txt": b"a", "x/b.txt": b"b"}),
        ("COPY [^a].txt /x/", {"x/b.txt": b"b"}),
        ('COPY ["a.txt", "/a name"]', {"a name": b"a"}),
        ("COPY src /x", {"x/main.py": b"main", "x/deep/é.py": b"deep"}),
        ("COPY current /x/", {"x/current": b"main"}),
        ("COPY a.txt /bin/", {"usr/bin/a.txt": b"a"}),
        ("COPY .wh.hidden /", {".wh.hidden": b"not a whiteout"}),
        ("ADD tool.tgz /", {"usr/bin/tool": b"tool"}),
        ("ADD a.txt /x/", {"x/a.txt": b"a"}),
        ("ARG N=a\nENV TO=/x\nCOPY $N.txt ${TO}${UNSET:-y}", {"xy": b"a"}),
        ('ARG N=n\nCOPY <<ONE <<-"TWO" /x/\n"$N"\nONE\n\t$N\nTWO', {"x/ONE": b'"n"\n', "x/TWO": b"$N\n"}),
        ("COPY a.txt /x\nFROM os\nCOPY --from=0 /x /bin/old /y/", {"y/x": b"a", "y/old": b"old"}),
        ("COPY --from=os /usr/bin /x", {"x/old": b"old"}),
    ],
)
def test_files_go_where_docker_puts_them(build, steps, expected):
    assert files_of(build(f"FROM os\n{steps}")) == ACCOUNTS | {"usr/bin/old": b"old"} | expected


def test_owners_and_modes(build):
    text = """FROM os AS first
        COPY --chown=app:staff --chmod=600 a.txt /new/a
        USER app
        WORKDIR /work
        COPY a.txt .
        COPY --chown=9 src /src
        ADD tool.tgz /opt
        FROM first
        COPY --from=first /new/a /kept
    """
    root = root_of(build(text))
    paths = ["new", "new/a", "work", "work/a.txt", "src/deep", "opt/bin/tool", "kept"]
    assert [(it.uid, it.gid, it.mode) for it, _ in map(root.get, paths)] == [
        (70, 50, 0o755),
        (70, 50, 0o600),
        (70, 71, 0o755),
        (0, 0, 0o640),
        (9, 9, 0o755),
        (5, 0, 0o755),
        (70, 50, 0o600),
    ]
    assert root["src/latest"][0].linkname == "main.py"


def test_the_settings_are_those_of_the_target(build):
    text = """ARG BASE=none
        ARG SHARED=global
        FROM $BASE AS app
        ENV A=1 B="two words" PATH=/opt:$PATH UNSEEN=$SHARED
        ARG SHARED
        ARG A=argument
        ENV A=2 C=$A D=${SHARED}
        ENV OLD form with spaces
        USER app:staff
        SHELL ["bash", "-ec"]
        ENTRYPOINT serve $A
        STOPSIGNAL SIGQUIT
        FROM app
        CMD ["later"]
    """
    version = build(text, build_args={"BASE": "os"}, target="app")
    assert version.env == {
        "FROM_IMAGE": "1",
        "PATH": "/opt:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "A": "2",
        "B": "two words",
        "C": "1",
        "D": "global",
        "UNSEEN": "",
        "OLD": "form with spaces",
    }
    assert (version.user, version.workdir, version.stop_signal) == ("app:staff", "/usr", 3)
    assert (version.entrypoint, version.arguments) == (["bash", "-ec", "serve $A"], [])
    assert build(text, build_args={"BASE": "os"}).arguments == ["later"]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("RUN never\nCOPY gone /", "Line 3: 'gone' is not in the context, or .dockerignore leaves it out."),
        ("COPY src/secret.key /", "Line 2: 'src/secret.key' is not in the context"),
        ("COPY a.txt b.txt /x", "Line 2: With several sources, the destination must end with a slash"),
        ("COPY a.txt /etc/passwd/x", "Line 2: /etc/passwd is a file, so it cannot be a folder."),
        ("COPY --chown=nobody a.txt /", "Line 2: The image has no user named 'nobody'."),
        ("RUN never\nSTOPSIGNAL SIGNONE", "Dockerfile, line 3: "),
        ('ENV A="${B:?is needed}"', "Dockerfile, line 2: "),
        ("ENV A=aaaaaaaa\n" + "ENV A=$A$A\n" * 40, "ENV and ARG together may hold at most"),
    ],
)
def test_a_failure_names_its_line(build, steps, message):
    assert message in build(f"FROM os\n{steps}").message


def test_a_bad_dockerfile_makes_no_template(api):
    answer = api.post(URL, {"name": "app", "dockerfile": "FROM os\nCOPY --exclude=a . /"})
    assert answer.json()["message"] == "dockerfile: line 2: COPY --exclude is not supported"
    assert api.get(f"{URL}app/").status_code == 404


def test_more_layers_than_a_vm_can_stack_are_merged(api, tmp_path):
    chance, layers, expected = random.Random(7), [], {}
    for number in range(2 * MAX_LAYERS):
        folder, name = chance.choice("abc"), chance.choice("defg")
        gone = chance.choice([f"{folder}/.wh.{name}", f"{folder}/.wh..wh..opq", f".wh.{folder}"])
        hidden = f"{folder}/{name}" if gone.endswith(f"/.wh.{name}") else f"{folder}/"
        expected = {path: it for path, it in expected.items() if not path.startswith(hidden)}
        added = {f"{it}/{chance.choice('defg')}": b"%d" % number for it in "abc" if it != folder}
        layers.append(layer(entry(gone, b""), *(entry(*it) for it in added.items())))
        expected |= added
    version = built(api, "deep", archive=upload(oci_archive(tmp_path / "deep.tar", layers).read_bytes()))
    assert (len(version.layers) <= MAX_LAYERS, files_of(version)) == (True, expected)


@pytest.mark.parametrize("size", [1, 3, 7, 100])
def test_a_secret_is_kept_out_of_the_log_however_the_output_is_cut(size):
    redacted, text = Redaction([b"first-line\nsecond\n"]), "a first-line b\nsecondsecond seco"
    pieces = [redacted(text[at : at + size]) for at in range(0, len(text), size)]
    assert "".join([*pieces, redacted("", is_last=True)]) == "a *** b\n****** seco"
