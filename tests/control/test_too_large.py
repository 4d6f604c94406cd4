"""Every input that is too large gets 413, and words of our own."""

import pytest

from tests.support.manifests import manifest, send

LONG, MANY = "x" * 200_000, {f"k{it}": "v" for it in range(5000)}


def assert_too_large(answer):
    assert (answer.status_code, answer.json()["code"]) == (413, "too_large"), answer.text[:300]
    assert "should have" not in answer.text
    assert len(answer.text) < 5000


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("sandboxes", {"env": {"A": LONG}}),
        ("sandboxes", {"env": dict.fromkeys(MANY, "v" * 50)}),
        ("sandboxes", {"command": [LONG]}),
        ("sandboxes", {"command": ["x"] * 100_000}),
        ("sandboxes", {"labels": MANY}),
        ("sandboxes", {"annotations": {"a": LONG, "b": LONG}}),
        ("sandboxes", {"user": LONG}),
        ("sandboxes", {"tolerations": [{"operator": "Exists"}] * 5000}),
        ("sandboxes", {"network": {"allow": ["example.org"] * 5000}}),
        ("sandboxes", {"requests": {f"example.org/r{it}": 1 for it in range(5000)}}),
        ("volumes", {"name": "v", "size": "1Gi", "labels": MANY}),
        ("templates", {"name": "t", "commands": [LONG]}),
        ("sandboxes", {"name": LONG}),
        ("sandboxes", {"labels": {"a": LONG}}),
        ("templates", {"name": "t", "dockerfile": "FROM base\n" + "RUN true\n" * 2000}),
        ("tokens", {"name": LONG}),
    ],
    ids=lambda it: it if isinstance(it, str) else ",".join(it),
)
def test_in_a_body(api, path, body):
    assert_too_large(api.post(f"/api/v1/{path}/", body))


def test_in_a_query_or_a_header(api):
    assert_too_large(api.get("/api/v1/sandboxes/", {"selector": "a," * 20_000}))
    assert_too_large(api.get("/api/v1/sandboxes/", {"selector": ",".join("a" * 100)}))
    assert_too_large(api.post("/api/v1/sandboxes/", {}, headers={"Idempotency-Key": "k" * 1000}))


@pytest.mark.parametrize(
    "spec",
    [{"user": LONG}, {"env": {"A": LONG}}, {"tolerations": [{"operator": "Exists"} for _ in range(500)]}],
    ids=",".join,
)
def test_in_a_manifest(api, spec):
    assert_too_large(send(api, manifest("Sandbox", "s", spec)))
