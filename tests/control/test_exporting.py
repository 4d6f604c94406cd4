"""What `get -o yaml` prints applies again."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic.alias_generators import to_snake

from apps.deployments.actions import replicas
from apps.sandboxes.models import Sandbox
from cubespec.export import as_manifest, as_yaml
from cubespec.manifests import drafts, read_manifests
from cubespec.manifests.drafts.cluster import TEMPLATE_FIELDS
from cubespec.manifests.drafts.sandboxes import OWN_FIELDS
from cubespec.requests import NewSandbox
from cubespec.templates import NewTemplate
from tests.support.fakes import fake_node, submit
from tests.support.manifests import EXAMPLES, apply, send

COLLECTIONS = """
    sandboxes deployments autoscalers nodes volumes disruption-budgets priority-classes
    templates profiles projects"""

texts = st.sampled_from(
    ["yes", "1.10", "null", "~", "", "$$", "$(A)", "$$(A)$", "a: b", "1e3", "é\n😀", " "]
) | st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8)
words = st.lists(texts, min_size=1, max_size=3)
requests = st.fixed_dictionaries(
    {"name": st.just("s"), "image": st.just("base"), "default_requests": st.booleans()},
    optional={
        "command": words,
        "args": words,
        "env": st.dictionaries(st.sampled_from("ABC"), texts),
        "labels": st.dictionaries(st.sampled_from("ab"), st.sampled_from(["no", "1.0", "", "null", "y"])),
        "annotations": st.dictionaries(st.sampled_from(["a", "cubeweb/on-eviction"]), texts),
        "user": st.sampled_from(["root", "0", "007", "5:6"]),
        "lifetime": st.sampled_from([0.5, 60, 1e-7]),
        "grace_period": st.sampled_from([0, 1.5, 30]),
        "limits": st.just({"cpu": 0.5, "disk": "2G", "example.com/a": 1}),
        "on_eviction": st.sampled_from(["Pause", "Terminate"]),
        "restart_policy": st.sampled_from(["Always", "Never"]),
        "network": st.just({"allow": ["*.example.org"], "bandwidth": "1M"}),
        "auto_resume": st.booleans(),
        "priority_class": st.just("high"),
        "tolerations": st.just([{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0}]),
        "host_ports": st.just([{"hostPort": 1, "containerPort": 2, "protocol": "UDP"}]),
        "probes": words.map(
            lambda it: {"liveness": {"exec": {"command": it}}, "startup": {"tcpSocket": {"port": 1}}}
        ),
        "mounts": st.just(
            [{"path": "/a"}, {"path": "/b", "volume": "v", "sub_path": "c", "read_only": True}]
        ),
    },
)


def exported(api):
    return [
        as_manifest(collection, item)
        for collection in COLLECTIONS.split()
        for item in api.get(f"/api/v1/{collection}/").json()["results"]
    ]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(requests, st.sampled_from([as_yaml, json.dumps]))
def check_round_trip(fields, write):
    request = NewSandbox.model_validate(fields).stored()
    item = (
        {"labels": {}, "annotations": {}, "network": {}}
        | request
        | {"request": request, "state": "Running", "owner": ""}
    )
    (manifest,) = read_manifests(write(as_manifest("sandboxes", item)).encode(), "out", warnings := [])
    draft = drafts.draft_pod(manifest) if manifest.kind == "Pod" else drafts.draft_sandbox(manifest)
    assert (draft.build(NewSandbox).stored(), warnings) == (request, [])


def test_any_request_survives_the_round_trip():
    check_round_trip()


def test_our_own_kind_has_every_field_of_a_request():
    elsewhere = {"name", "project", "labels", "annotations", "mounts"}
    assert set(map(to_snake, OWN_FIELDS)) | elsewhere == NewSandbox.model_fields.keys()


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.yaml")), ids=lambda it: it.stem)
def test_a_whole_cluster_applies_again_unchanged(api, schedule, example):
    fake_node("node-1")
    apply(api, example.read_bytes())
    api.post("/api/v1/deployments/", {"name": "own", "sandbox": {"labels": {"a": "b"}, "user": "root"}})
    submit(env={"A": "$$"})
    replicas.sweep()
    schedule()
    answer = send(api, as_yaml({"kind": "List", "items": (items := exported(api))})).json()
    assert (answer["warnings"], [it["result"] for it in answer["objects"]]) == (
        [],
        ["unchanged"] * len(items),
    )


def test_it_also_makes_the_objects_anew_but_leaves_replicas_to_their_deployment(api):
    apply(api, (EXAMPLES / "rollout.yaml").read_bytes())
    apply(api, (EXAMPLES / "pod-affinity.yaml").read_bytes())
    replicas.sweep()
    before, saved = sorted(Sandbox.objects.values_list("command", "placement"), key=str), exported(api)
    api.delete("/api/v1/deployments/web/")
    Sandbox.objects.all().delete()
    assert len(send(api, *saved).json()["warnings"]) == 2
    replicas.sweep()
    assert sorted(Sandbox.objects.values_list("command", "placement"), key=str) == before


def test_our_own_kind_has_every_field_of_a_template():
    assert set(map(to_snake, TEMPLATE_FIELDS)) | {"name", "project"} == NewTemplate.model_fields.keys()
