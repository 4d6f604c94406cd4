"""Applying manifests: what it makes, what it changes, and that it does all or nothing."""

import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from apps.accounts.models import AuditEntry, Project
from apps.deployments.models import Deployment
from apps.nodes.models import Node
from apps.sandboxes.models import PriorityClass, Sandbox, Volume
from tests.control.conftest import caller
from tests.support.fakes import change_node, delete, fake_node, heartbeat, where
from tests.support.manifests import EXAMPLES, apply, claim, deployment, manifest, pod, refusal, send


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.yaml")), ids=lambda it: it.stem)
def test_an_example_applies_without_a_warning_and_then_changes_nothing(api, example):
    assert send(api, example.read_bytes()).json()["warnings"] == []
    audited = AuditEntry.objects.count()
    assert set(apply(api, example.read_bytes())) == {"unchanged"}
    assert AuditEntry.objects.count() == audited


def test_an_object_may_come_before_what_it_names(api):
    mounted = {"volumeMounts": [{"name": "v", "mountPath": "/data"}]}
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]
    answer = send(
        api,
        pod("p", mounted, namespace="lab", volumes=volumes, priorityClassName="high"),
        claim() | {"metadata": {"name": "data", "namespace": "lab"}},
        manifest("PriorityClass", "high", value=7),
        manifest("Namespace", "lab"),
    ).json()
    assert [(it["kind"], it["project"]) for it in answer["objects"]] == [
        ("Pod", "lab"),
        ("PersistentVolumeClaim", "lab"),
        ("PriorityClass", None),
        ("Namespace", None),
    ]
    sandbox = Sandbox.objects.get()
    assert (sandbox.priority, sandbox.volumes.get().name, sandbox.project.name) == (7, "data", "lab")


def test_one_bad_object_stops_all_and_each_is_named(api):
    message = refusal(api, claim(), pod("a"), pod("b", {"image": "Base"}), pod("c", priorityClassName="none"))
    assert message.splitlines() == [
        "manifest:23: spec.containers[0].image: 'Base' is not an image reference, "
        "such as registry.example.org/team/app:1.0",
        "manifest:32: spec.priorityClassName: there is no priority class 'none'; "
        "an operator has yet to make one",
    ]
    assert not Sandbox.objects.exists()
    assert not Volume.objects.exists()


def test_a_dry_run_answers_as_the_real_one_and_leaves_nothing(api, django_capture_on_commit_callbacks):
    objects = manifest("PriorityClass", "high", value=1), pod(priorityClassName="high"), deployment()
    audited = AuditEntry.objects.count()
    with django_capture_on_commit_callbacks() as announcements:
        assert apply(api, *objects, query="dry_run=true") == ["created"] * 3
    assert (announcements, AuditEntry.objects.count()) == ([], audited)
    assert not any(model.objects.exists() for model in (Sandbox, PriorityClass, Deployment))
    assert "did you mean dry_run?" in refusal(api, *objects, query="dryRun=All")


def test_a_manifest_takes_back_only_the_labels_that_it_gave(api):
    apply(
        api,
        pod(labels={"a": "1", "b": "1"}),
        deployment() | {"metadata": {"name": "web", "labels": {"a": "1"}}},
    )
    for path in ("sandboxes/p", "deployments/web"):
        api.patch(f"/api/v1/{path}/", {"labels": {"by-hand": "1"}})
    assert apply(api, pod(labels={"b": "2"}), deployment()) == ["configured"] * 2
    assert Sandbox.objects.get().labels == {"b": "2", "by-hand": "1"}
    assert Deployment.objects.get().labels == {"by-hand": "1"}


def test_a_sandbox_is_never_replaced_by_a_changed_manifest(api, schedule):
    fake_node("n1")
    apply(api, pod("p", {"command": ["true"]}))
    schedule()
    message = refusal(api, pod("p", {"command": ["false"]}))
    assert "manifest:8: spec.containers[0].command: sandbox p exists with another command" in message
    delete(Sandbox.objects.get())
    assert "is being deleted" in refusal(api, pod("p", {"command": ["true"]}), status=409)


def test_a_deployment_that_states_no_count_keeps_the_one_it_has(api):
    apply(api, deployment())
    api.patch("/api/v1/deployments/web/", {"replicas": 5})
    api.post("/api/v1/deployments/web/restart/")
    assert apply(api, deployment()) == ["unchanged"]
    assert apply(api, deployment(replicas=2)) == ["configured"]
    assert Deployment.objects.values_list("replicas", "revision").get() == (2, 2)


def test_a_node_is_set_up_before_it_joins(api, schedule):
    taint = {"key": "gpu", "effect": "NoSchedule"}
    node = manifest(
        "Node", "n1", {"taints": [taint]}, labels={"disk": "ssd"}, status={"allocatable": {"cpu": 1}}
    )
    wishes = {"nodeSelector": {"disk": "ssd"}, "tolerations": [{"key": "gpu", "operator": "Exists"}]}
    cpu = {"resources": {"requests": {"cpu": 1}}}
    apply(api, node, pod("plain"), pod("first", cpu, **wishes), pod("second", cpu, **wishes))
    schedule()
    assert set(Sandbox.objects.values_list("state", flat=True)) == {"Pending"}
    fake_node("n1", cpu=4)
    schedule()
    assert {it.name: where(it)[1] for it in Sandbox.objects.all()} == {
        "plain": None,
        "first": "n1",
        "second": None,
    }


def test_a_node_keeps_what_its_manifest_never_stated(api):
    node = fake_node("n1")
    apply(
        api,
        manifest(
            "Node", "n1", {"taints": [{"key": "a", "effect": "NoSchedule"}]}, status={"capacity": {"cpu": 1}}
        ),
    )
    change_node(node, cordoned=True)
    heartbeat(node, pressure=["memory"])
    assert apply(api, manifest("Node", "n1")) == ["configured"]
    node = Node.objects.get()
    assert [it.key for it in node.taints.all()] == ["node.kubernetes.io/memory-pressure"]
    assert (node.cordoned, node.allocatable["cpu"]) == (True, 4000)


def test_a_node_keeps_its_own_labels_when_a_manifest_stops_stating_them(api):
    own = fake_node("n1", labels={"rack": "1"}).labels
    apply(api, manifest("Node", "n1", labels=own | {"rack": "2", "disk": "ssd"}))
    assert [apply(api, manifest("Node", "n1")) for _ in range(2)] == [["configured"], ["unchanged"]]
    assert Node.objects.get().labels == own
    assert len(own) == 4


def test_the_default_priority_class_changes_hands_in_any_order(api):
    def classes(default):
        return [manifest("PriorityClass", it, value=1, globalDefault=it == default) for it in "ab"]

    apply(api, *classes("b"))
    assert apply(api, *classes("a")) == ["configured"] * 2


def test_the_namespace_is_the_project(api):
    Project.objects.create(name="lab")
    apply(api, pod(), query="project=lab")
    assert Sandbox.objects.get().project.name == "lab"
    assert "metadata.namespace: is default, but project lab" in refusal(
        api, pod(namespace="default"), query="project=lab"
    )
    assert "manifest:4: metadata.namespace: you have no project named 'x'" in refusal(api, pod(namespace="x"))


def test_a_caller_applies_only_what_they_could_do_by_hand(api):
    apply(api, pod(), manifest("Node", "n1"))
    member, viewer = caller("dev", role="member"), caller("guest", role="viewer", scope="read")
    assert apply(member, manifest("Namespace", "default"), pod("mine")) == ["unchanged", "created"]
    for shared in (
        manifest("Node", "n1"),
        manifest("PriorityClass", "a", value=1),
        manifest("Template", "t", {"shared": True}),
    ):
        assert "Only a cluster operator" in refusal(member, pod("other"), shared, status=403)
    assert "may only read" in refusal(viewer, pod(), status=403)
    assert Sandbox.objects.count() == 2


def test_several_files_may_repeat_an_object_but_not_contradict_it(api):
    def post(*objects):
        files = {
            f"{name}/x.json": SimpleUploadedFile("x.json", json.dumps(it).encode())
            for name, it in zip("ab", objects, strict=True)
        }
        return api.post("/api/v1/apply/", files, format="multipart").json()

    assert post(claim(), claim(size="2Gi"))["message"] == (
        "b/x.json:1: metadata.name: data is already defined otherwise, at a/x.json:1"
    )
    assert [it["result"] for it in post(claim(), claim(size="1024Mi"))["objects"]] == ["created"]


def test_the_limits_of_one_request(api):
    assert "no objects" in refusal(api, "# nothing\n---\n")
    assert "At most 1000 objects" in refusal(api, *(pod(f"p{it}") for it in range(1001)), status=413)
    assert len(refusal(api, *(pod(f"P{it}") for it in range(50))).splitlines()) == 20
