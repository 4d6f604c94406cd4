"""The example manifests, damaged. Reading one raises ManifestError or nothing."""

import contextlib
import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from cubespec import manifests
from cubespec.kinds import by_manifest_kind
from cubespec.manifests import ManifestError, read_manifests
from cubespec.manifests.kinds import stage_of
from tests.support.fuzzing import at, fuzzing, places, replaced

EXAMPLES = Path(__file__).parents[2] / "examples"
FILES = [it.read_bytes() for it in sorted([*EXAMPLES.glob("*/*.yaml"), *EXAMPLES.glob("*/*.json")])]
OBJECTS = [it for file in FILES for it in yaml.safe_load_all(file) if it]
PARTS = [(path[-1], at(it, path)) for it in OBJECTS for path in places(it)]
READERS = {
    "Pod": manifests.read_pod,
    "Deployment": manifests.read_replicated,
    "Node": manifests.read_node,
    "PriorityClass": manifests.read_priority_class,
    "PodDisruptionBudget": manifests.read_budget,
}
ODD_VALUES = [
    *(None, True, "", "a\0b", "\ud800", "٣", "²", "x" * 300, "200%", "٣%", "0001-01-01T00:00:00+23:59"),
    *(0, -1, 1.5, 2**31, 10**30, "1e999", "9" * 5000, [], {}, [None], [[]], [{}], {"": None}, {"a": {}}),
]
SYNTAX = [
    *(
        b"&a ",
        b"*a",
        b"<<: ",
        b"!!binary ",
        b"!x ",
        b"? ",
        b"- ",
        b": ",
        b"---\n",
        b"%YAML 9.9\n",
        b"|",
        b"#",
    ),
    *(
        b"{",
        b"}",
        b"[",
        b"]",
        b'"',
        b"'",
        b"\t",
        b"\n",
        b"\0",
        b"\xff\xfe",
        b"\xc2\x85",
        b"!%ff ",
        b"!<%00> ",
    ),
    *(b'"\\ud800"', b'"\\U7fffffff"', b"NaN", b"\xef\xbb\xbf", b"\xe2\x80\xa8"),
]


def read(data):
    """As `apply` does, and as `simulate` does. What is accepted must be fit to store and to show."""
    found, warnings = [], []
    with contextlib.suppress(ManifestError):
        found = read_manifests(data, "file", warnings)
    wishes = []
    for manifest in found:
        with contextlib.suppress(ManifestError):
            READERS.get(manifest.kind, bool)(manifest)
        with contextlib.suppress(ManifestError):
            if stage_of(manifest) is not None:
                kind = by_manifest_kind()[manifest.kind]
                wishes.append(kind.draft(manifest).build(kind.request_model))
    for wish in wishes:
        assert "\\u0000" not in wish.model_dump_json().replace("\\\\", "")
    "".join(warnings).encode()
    return wishes


def test_the_examples_are_read_to_the_end():
    assert len({type(wish) for file in FILES for wish in read(file)}) >= 8


@fuzzing(700)
@given(st.sampled_from(FILES), st.randoms(use_true_random=True))
def test_damaged_bytes(data, random):
    for _ in range(random.randint(1, 3)):
        start = random.randrange(len(data) + 1)
        piece = random.choice([random.choice(SYNTAX), random.randbytes(1), data[start // 2 :][:40], b""])
        data = data[:start] + piece + data[start + random.choice([0, 0, 1, 30]) :]
    read(data)


@fuzzing(100)
@given(st.sampled_from(OBJECTS), st.randoms(use_true_random=True))
def test_odd_values_anywhere(document, random):
    for path in places(document):
        read(json.dumps(replaced(document, path, random.choice(ODD_VALUES))).encode())


@fuzzing(700)
@given(st.sampled_from(OBJECTS), st.randoms(use_true_random=True))
def test_parts_of_other_objects(document, random):
    for _ in range(random.randint(1, 3)):
        path, (key, part) = random.choice(list(places(document))), random.choice(PARTS)
        if isinstance(at(document, path[:-1]), dict):
            path = (*path[:-1], random.choice([str(key), path[-1], "\ud800", "\0"]))
        document = replaced(document, path, part)
    read(json.dumps(document).encode())


def bomb(first, repeat):
    levels = [f"l{it + 1}: &l{it + 1} {repeat.format(','.join([f'*l{it}'] * 9))}" for it in range(30)]
    return "\n".join([f"l0: &l0 {first}", *levels])


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (bomb("x", "[{}]"), "aliases expand"),
        (bomb("{a: b}", "{{<<: [{}]}}"), "aliases expand"),
        ("a: &a [*a]", "refers to no anchor"),
        ("[" * 1_000_000, "nested more than"),
        ("- " * 1_000_000, "nested more than"),
        ("a: " + "{a: " * 1_000_000, "nested more than"),
    ],
    ids=["aliases", "merges", "cycle", "brackets", "dashes", "braces"],
)
def test_what_would_take_without_end_is_refused(text, problem):
    with pytest.raises(ManifestError, match=problem):
        read_manifests(text.encode(), "file")


def test_half_a_surrogate_pair_is_refused_and_a_whole_one_is_read():
    text = '{"kind": "Pod",\n"metadata": {"annotations": {"a": "%s"}}}'
    with pytest.raises(ManifestError, match=r"file:2: .* lacks its other half"):
        read_manifests((text % r"\ud83d").encode(), "file")
    (manifest,) = read_manifests((text % r"\ud83d\ude00").encode(), "file")
    assert manifest.metadata["annotations"].texts() == {"a": "\N{GRINNING FACE}"}
