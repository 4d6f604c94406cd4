"""Every input that is too large gets 413, and words of our own."""

import pytest

from tests.support.manifests import manifest, send

LONG, MANY = "x" * 200_000, {f"k{it}": "v" for it in range(5000)}
INDEXED = {"completion_mode": "Indexed", "completions": 1}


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
        ("sandboxes", {"command": ["x"], "outputs": [f"/{it}" for it in MANY]}),
        ("sandboxes", {"env_from": [{"secret": it} for it in MANY]}),
        ("sandboxes", {"files_from": [{"secret": it, "path": f"/{it}"} for it in MANY]}),
        ("sandboxes", {"port_names": dict.fromkeys(MANY, 80)}),
        ("sandboxes", {"private_network": LONG}),
        ("sandboxes", {"network": {"rules": [{"host": "example.org"}] * 5000}}),
        ("sandboxes", {"network": {"rules": [{"host": "example.org", "headers": MANY}]}}),
        ("templates", {"name": "t", "dockerfile": "FROM base\n#" + LONG * 3}),
        ("templates", {"name": "t", "dockerfile": "FROM base", "ignore": LONG}),
        ("templates", {"name": "t", "dockerfile": "FROM base", "secrets": MANY}),
        ("templates", {"name": "t", "dockerfile": "FROM base", "build_args": {"A": LONG}}),
        ("secrets", {"name": "s", "values": MANY}),
        ("config-maps", {"name": "c", "values": {LONG: ""}}),
        ("services", {"name": "s", "selector": MANY, "ports": [{"port": 80}]}),
        ("services", {"name": "s", "selector": {"a": "b"}, "ports": [{"port": 80}] * 5000}),
        ("jobs", {"name": "j", "sandbox": {"command": ["x"]}, "variables": [MANY], **INDEXED}),
        ("jobs", {"name": "j", "sandbox": {"command": ["x"]}, "variables": [{"A": LONG}], **INDEXED}),
        ("cron-jobs", {"name": "c", "schedule": LONG, "job": {"sandbox": {"command": ["x"]}}}),
        ("stateful-sets", {"name": "s", "claims": [{"name": it, "size": "1Gi"} for it in MANY]}),
        ("webhooks", {"name": "w", "url": f"http://127.0.0.1/{LONG}", "events": ["job.completed"]}),
        ("users", {"username": "u", "email": LONG}),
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
