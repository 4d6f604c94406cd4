import json

import pytest
import yaml

from cubespec.manifests import MAX_BYTES, ManifestError, read_manifests, read_pod

POD = """\
# Größe
kind: Pod
metadata:
  name: web
  labels: {app: web}
spec:
  containers:
    - name: main
      resources:
        requests:
          cpu: 1
"""
AS_DATA = yaml.safe_load(POD)


def pods(data, warnings=None):
    data = data.encode() if isinstance(data, str) else data
    return [read_pod(manifest) for manifest in read_manifests(data, "f.yaml", warnings)]


FORMS = {
    **{
        name: POD.encode(name)
        for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32", "utf-32-le")
    },
    "crlf": POD.replace("\n", "\r\n"),
    "empty documents": f"---\n---\n# nothing\n---\n\ufeff{POD}...\n---\nnull\n",
    "quoted number": POD.replace("cpu: 1", 'cpu: "1"'),
    "merge": POD.replace("{app: web}", "{<<: [&a {app: old}, *a], app: web}"),
    "json with tabs and emoji": json.dumps(AS_DATA | {"status": {"message": "\N{ROCKET}"}}, indent="\t"),
    "json array": json.dumps([AS_DATA]),
    "json stream": json.dumps({"kind": "List", "items": []}) + json.dumps(AS_DATA),
    "typed list": json.dumps({"kind": "PodList", "items": [AS_DATA | {"kind": None}]}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_saving_reads_the_same(form):
    (pod,) = pods(FORMS[form])
    assert (pod.name, pod.labels, pod.spec.requests.stated) == ("web", {"app": "web"}, {"cpu": 1000})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (POD.encode("cp1252"), "f.yaml:1: this line is not valid UTF-8"),
        (POD.encode() + "  a: 你好".encode("gbk"), "f.yaml:12: this line is not valid UTF-8"),
        (POD.replace("\n", "\r").encode("utf-8-sig") + "# 你好".encode() + b"\xa0", "f.yaml:12: "),
        (POD.encode("utf-16") + b"\0\xd8a\0", "f.yaml:12: this line is not valid UTF-16"),
        (POD.encode("utf-32")[:-1], "f.yaml:11: this line is not valid UTF-32"),
    ],
    ids=["cp1252", "gbk", "one stray byte", "half a pair", "cut"],
)
def test_bytes_that_are_not_text_are_refused_with_their_line(data, message):
    with pytest.raises(ManifestError, match=message):
        pods(data)


def test_a_null_label_is_not_set_and_a_blank_one_is_empty():
    assert pods(POD.replace("{app: web}", '{a: null, b: ~, c: , d: "null"}'))[0].labels == {
        "c": "",
        "d": "null",
    }


@pytest.mark.parametrize("value", ["yes", "NO", "1.10", "010", "1e3", "0x1F", "1_000", "2025-01-01"])
def test_an_unquoted_value_stays_as_typed(value):
    (pod,) = pods(POD.replace("app: web", f"app: {value}") + f"  tolerations: [{{key: a, value: {value}}}]")
    assert pod.labels["app"] == pod.spec.tolerations[0].value == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            POD.replace("cpu: 1", "cpu: 1_0"),
            "f.yaml:11: spec.containers[0].resources.requests.cpu: '1_0' is not",
        ),
        (
            POD + "  nodeSelecter: {}",
            "f.yaml:12: spec.nodeSelecter: unknown field; did you mean nodeSelector?",
        ),
        (
            POD + "  tolerations:\n  - key: a\n    efect: b",
            "f.yaml:14: spec.tolerations[0].efect: unknown field",
        ),
        (
            POD + "  tolerations:\n  - tolerationSeconds: soon",
            "f.yaml:13: spec.tolerations[0].tolerationSeconds",
        ),
        (POD + "  tolerations: {key: a}", "f.yaml:12: spec.tolerations: expected a list"),
        (
            POD + "  affinity: {podAffinity: {required: []}}",
            "f.yaml:12: spec.affinity.podAffinity.required: unknown",
        ),
        (POD + "  priority: 010", "f.yaml:12: spec.priority: '010' is not a whole number"),
        (POD + "\tpriority: 1", "f.yaml:12: not valid YAML or JSON: it is indented with a tab"),
        (POD + "  a: \x07", "f.yaml:12: the control character U+0007"),
        (POD + POD, "f.yaml:13: kind is already given on line 2; is a --- missing"),
        (POD.replace("name: web", "name: {{ name }}"), "f.yaml:4: a key must be text; is this a template"),
        ('{"kind": "Pod",\n "metadata": {"name": "A"}}', "f.yaml:2: metadata.name: 'A' is not a valid name"),
        ("a: !!python/object:os.system x", "f.yaml:1: the tag"),
        (f"```yaml\n{POD}```", "f.yaml:1: not valid YAML or JSON: remove the Markdown fence"),
        (POD.replace("kind: ", "kind:\xa0"), "f.yaml:2: not valid YAML or JSON: it has a no-break space"),
        ('{"kind": " Pod "}', "f.yaml:1: kind: ' Pod ' is not a kind"),
        ('// note\n{\n "kind": "Pod"}', "f.yaml:1: not valid YAML or JSON: JSON has no comments"),
        ("metadata: {}", "f.yaml:1: kind: is required"),
        ("just words", "f.yaml:1: expected a mapping"),
    ],
    ids=lambda value: value[-30:],
)
def test_errors_name_the_file_the_line_and_the_field(text, message):
    with pytest.raises(ManifestError) as caught:
        pods(text)
    assert str(caught.value).startswith(message)


def test_doubtful_things_get_a_warning():
    warnings = []
    pods(POD.replace("cpu: 1", "memory: 512m") + "  fromTheFuture: 1", warnings)
    assert warnings == [
        "f.yaml:12: spec.fromTheFuture: unknown field, ignored",
        "f.yaml:11: spec.containers[0].resources.requests.memory: "
        "512m is thousandths of a byte; did you mean 512Mi?",
    ]


def chain(length, width):
    return "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * width}]\n" for n in range(length))


HOSTILE = {
    "alias bomb": (chain(30, 9), "aliases expand to more than 1,000,000"),
    "deep aliases": (chain(200, 1), "more than 100 levels"),
    "cycle": ("a: &a [*a]", "refers to no anchor"),
    "deep yaml": ("a: " + "[" * 100_000, "more than 100 levels"),
    "deep json": ("[" * 100_000, "more than 100 levels"),
    "large": (" " * (MAX_BYTES + 1), "limit of 8 MiB"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_limits(name):
    text, message = HOSTILE[name]
    with pytest.raises(ManifestError, match=message):
        pods(text)
