import json
import re
from collections import Counter

import pytest
from django.core.management import call_command
from django.db import transaction

from apps.accounts.actors import CLUSTER
from apps.deployments.actions import requests as deployments
from apps.deployments.models import Deployment
from apps.sandboxes.actions import pausing
from apps.sandboxes.models import Sandbox
from tests.support.fakes import fake_node, start_all, submit, vacate


def test_the_schema_is_valid_and_has_no_gaps(tmp_path):
    call_command("spectacular", "--validate", "--fail-on-warn", f"--file={tmp_path / 'schema.yaml'}")


def test_the_schema_is_served_and_describes_creating(api):
    schema = api.get("/api/schema/?format=json").json()
    create = schema["paths"]["/api/v1/sandboxes/"]["post"]
    assert {it["name"] for it in create["parameters"]} == {"Idempotency-Key", "wait", "timeout"}
    assert create["responses"].keys() == {"201", "default"}
    assert "tolerations" in schema["components"]["schemas"]["NewSandbox"]["properties"]
    assert not [path for path in schema["paths"] if not path.startswith("/api/v1/")]


@pytest.fixture
def operations(api):
    paths = api.get("/api/schema/?format=json").json()["paths"]
    return {(method, path): it for path, methods in paths.items() for method, it in methods.items()}


def test_each_operation_has_a_sentence_of_its_own(operations):
    summaries = Counter(it.get("summary") for it in operations.values())
    assert [
        it for it, count in summaries.items() if count > 1 or not re.fullmatch("[A-Z].* .*[.?]", it or "")
    ] == []


def test_every_example_is_accepted(api, operations, schedule):
    """Creates come first, in the order in which one needs another. All else is tried on what they made."""
    fake_node("node-1", cpu=64)
    bodies = {
        key: next(iter(it["requestBody"]["content"].items()))
        for key, it in operations.items()
        if "requestBody" in it
    }
    bodies = {key: it for key, it in bodies.items() if it[0] != "application/octet-stream"}
    assert [key for key, (_, content) in bodies.items() if "example" not in content] == []
    made, refused = {"nodes": {"name": "node-1"}}, {}

    def send(method, path):
        (media_type, content), collection = bodies[method, path], path.split("/")[3]
        names = made.get(collection, {}) | {"pid": 1} | ({"id": unbound.pk} if "binding" in path else {})
        data = json.dumps(content["example"]) if "json" in media_type else content["example"]
        query = "?all=true" if "bulk" in path else "" if "apply" in path else "?timeout=0"
        answer = api.generic(method.upper(), path.format(**names) + query, data, media_type)
        # A fake node has no guest to take a command, and no firewall.
        needs_a_node = answer.status_code == 503 and path.endswith(("/exec/", "/signal/", "/network/"))
        if answer.status_code >= 400 and not needs_a_node:
            refused[method, path] = answer.text
        return answer

    unbound = submit(scheduler_name="outside")
    creates = [path for method, path in bodies if path.count("/") == 4]
    for path in sorted(creates, key=lambda it: "users" not in it):
        made[path.split("/")[3]] = send("post", path).json()
    made["sandboxes"] = api.post("/api/v1/sandboxes/", {}).json()
    schedule()
    start_all()
    vacate(pausing.pause_sandbox(CLUSTER, paused := Sandbox.objects.get(pk=made["sandboxes"]["id"])))
    deployments.restart_deployment(CLUSTER, Deployment.objects.get())
    send("post", "/api/v1/sandboxes/{id}/snapshots/")
    of_paused, running = ("/rollback/", "/fork/"), Sandbox.objects.filter(state="Running", owner="").first()
    for method, path in bodies:
        if path not in creates and not path.endswith("/snapshots/"):
            made["sandboxes"] = {"id": (paused if path.endswith(of_paused) else running).pk}
            with transaction.atomic():
                send(method, path)
                transaction.set_rollback(True)
    assert refused == {}
