"""How a Pod is deleted and changed, and how it waits for its claims."""

import importlib
from datetime import timedelta

import pytest
from django.apps import apps
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.utils import timezone

from apps.manifests.models import LastApplied
from apps.nodes.models import Taint
from apps.sandboxes.actions import templates
from apps.sandboxes.actions.deadlines import enforce_deadlines
from apps.sandboxes.for_nodes.orders import order_for
from apps.sandboxes.models import Sandbox, Template, TemplateVersion
from apps.scheduling.actions.evictions import enforce_taints
from tests.support.fakes import (
    change_node,
    fake_node,
    fresh,
    let_pass,
    report,
    start_all,
    submit,
    vacate,
    where,
)
from tests.support.manifests import apply, claim, deployment, manifest, pod, refusal

CLAIMING = pod(
    "p",
    {"volumeMounts": [{"name": "v", "mountPath": "/data"}]},
    volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}],
)


@pytest.fixture(autouse=True)
def node():
    return fake_node("n1")


@pytest.fixture
def run(api, schedule):
    def start(document):
        apply(api, document)
        schedule()
        start_all()
        return Sandbox.objects.get(name=document["metadata"]["name"])

    return start


@pytest.mark.parametrize(
    ("document", "query", "seconds"),
    [
        (pod(), "", 30),
        (pod(terminationGracePeriodSeconds=600), "", 600),
        (pod(), "grace_period=5", 5),
        (pod(), "grace_period=0", 0),
        (pod(), "force=true", 0),
        (manifest("Sandbox", "p", {"defaultRequests": False}), "", 0),
        (manifest("Sandbox", "p", {}), "grace_period=5", 5),
    ],
)
def test_only_a_pod_gets_its_grace_period_unless_the_delete_says(api, node, run, document, query, seconds):
    sandbox = run(document)
    for _ in range(2):
        api.delete(f"/api/v1/sandboxes/p/?{query}")
        assert order_for(node, sandbox.pk).grace_seconds == seconds
    assert fresh(sandbox).deadline > timezone.now() + timedelta(seconds=seconds)


def test_a_deadline_allows_the_grace_period_too(node, run):
    let_pass(sandbox := run(pod(activeDeadlineSeconds=100)), "expires_at")
    assert order_for(node, sandbox.pk).grace_seconds == 30


def test_a_pod_waits_for_its_claim_and_then_holds_it(api, node, run, schedule, wakes):
    sandbox = run(CLAIMING)
    assert "could not mount data, which does not exist yet" in sandbox.message
    with wakes():
        apply(api, claim())
    assert api.delete("/api/v1/volumes/data/").status_code == 409
    schedule()
    assert where(sandbox) == ("Starting", "n1")
    assert order_for(node, sandbox.pk).spec.mounts[0].volume.size == 1 << 30


def test_a_deployment_may_come_before_its_claim_but_a_sandbox_may_not(api):
    web = deployment()
    web["spec"]["template"]["spec"] = CLAIMING["spec"]
    assert apply(api, web) == ["created"]
    own = manifest("Sandbox", "s", {"mounts": [{"volume": "data", "path": "/data"}]})
    assert "has no volume 'data'" in refusal(api, own)


@pytest.mark.parametrize(("first", "then", "state"), [(30, 3600, "Running"), (3600, 30, "Pausing")])
def test_a_toleration_changes_in_place(api, node, run, first, then, state):
    def tolerating(seconds):
        return pod(tolerations=[{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}])

    sandbox = run(tolerating(first))
    change_node(node, taints=[{"key": "down", "effect": "NoExecute"}])
    assert [apply(api, tolerating(then)) for _ in range(2)] == [["configured"], ["unchanged"]]
    Taint.objects.update(added_at=timezone.now() - timedelta(seconds=60))
    enforce_taints()
    assert fresh(sandbox).state == state


@pytest.mark.parametrize(("first", "then", "left"), [(1000, 400, 300), (None, 400, 300), (1000, 50, 0)])
def test_a_new_deadline_counts_from_the_start(api, run, first, then, left):
    sandbox, started = run(pod(activeDeadlineSeconds=first)), timezone.now() - timedelta(seconds=100)
    Sandbox.objects.update(started_at=started, expires_at=first and started + timedelta(seconds=first))
    apply(api, pod(activeDeadlineSeconds=then))
    assert (fresh(sandbox).expires_at - timezone.now()).total_seconds() == pytest.approx(left, abs=30)


def built(name):
    version = Template.objects.get(name__startswith=name).current
    templates.finish_version(version, "0" * 64, {"entrypoint": ["serve"], "stop_signal": 3})
    enforce_deadlines()


def test_a_running_pod_restarts_from_its_new_image_once_that_is_built(api, node, run):
    sandbox = run(pod(restartPolicy="Never"))
    assert apply(api, pod("p", {"image": "registry.invalid/next:1"}, restartPolicy="Never")) == ["configured"]
    enforce_deadlines()
    assert (fresh(sandbox).state, fresh(sandbox).template.name) == ("Running", "base")
    built("next")
    order = order_for(node, sandbox.pk)
    assert (order.goal, order.grace_seconds, order.restarts_here) == ("stop", 30, True)
    report(sandbox, "exited", exit_code=0)
    enforce_deadlines()
    spec = order_for(node, sandbox.pk).spec
    assert (where(sandbox), spec.command, spec.stop_signal) == (("Starting", "n1"), ["serve"], 3)


def test_an_image_whose_build_failed_is_taken_once_another_build_succeeds(api, run):
    apply(api, manifest("Template", "next", {"commands": ["true"]}))
    sandbox = run(pod())
    apply(api, pod("p", {"image": "next"}))
    templates.fail_version(Template.objects.get(name="next").current, "BuildFailed", "No space.")
    assert "It keeps its image" in sandbox.events.last().message
    api.post("/api/v1/templates/next/build/")
    built("next")
    assert str(fresh(sandbox).template_version) == "next:2"


def test_a_project_that_pulled_the_image_docker_goes_on_getting_it(api):
    Template.objects.filter(name="docker").delete()
    apply(api, pod("before", {"image": "docker"}))
    importlib.import_module("apps.sandboxes.migrations.0010_docker_template").add_docker(apps, None)
    apply(api, pod("after", {"image": "docker"}))
    assert len({it.template for it in Sandbox.objects.all()}) == 1
    assert api.post("/api/v1/sandboxes/", {"template": "docker"}).json()["template"] == "docker"


def test_a_paused_pod_keeps_its_memory_until_it_runs_again(api, run, schedule):
    sandbox = run(pod())
    api.post("/api/v1/sandboxes/p/pause/")
    saved = vacate(sandbox).saved_state
    apply(api, pod("p", {"image": "registry.invalid/next:1"}))
    built("next")
    assert (fresh(sandbox).saved_state, fresh(sandbox).template.name) == (saved, "base")
    api.post("/api/v1/sandboxes/p/resume/")
    schedule()
    start_all()
    enforce_deadlines()
    assert fresh(sandbox).reason == "ImageChanged"


def test_a_misspelt_image_is_mended_in_place(api, run, schedule):
    sandbox = run(pod("p", {"image": "registry.invalid/bsae"}))
    assert sandbox.template_version.state == TemplateVersion.State.BUILDING
    apply(api, pod())
    schedule()
    assert where(sandbox) == ("Starting", "n1")


def test_null_means_not_set(api):
    container = {
        "resources": {"limits": {"memory": "256Mi", "cpu": None}, "requests": None},
        "env": [{"name": "EMPTY", "value": None, "valueFrom": None}],
        "readinessProbe": {"tcpSocket": {"port": 80}, "httpGet": None, "periodSeconds": None},
        "volumeMounts": [{"name": "v", "mountPath": "/v", "subPath": None}],
    }
    document = pod(
        "p",
        container,
        labels={"app": "web", "off": None},
        nodeSelector={"disk": None},
        tolerations=[{"key": "a", "operator": None, "value": None, "effect": None}],
        affinity={
            "nodeAffinity": None,
            "podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": None},
        },
        volumes=[{"name": "v", "emptyDir": {}, "hostPath": None}],
    )
    apply(api, document)
    sandbox = Sandbox.objects.get()
    assert (sandbox.labels, sandbox.env, sandbox.requests) == (
        {"app": "web"},
        {"EMPTY": ""},
        {"memory": 256 << 20},
    )
    assert sandbox.probes == {"readiness": {"tcpSocket": {"port": 80}}}
    assert (sandbox.placement["tolerations"], "node_selector" in sandbox.placement) == ([{"key": "a"}], False)
    assert api.post("/api/v1/sandboxes/", {"limits": {"cpu": None}}).json()["limits"]["cpu"] == "1"


@pytest.mark.django_db(transaction=True)
def test_the_upgrade_tells_pods_from_other_sandboxes(api):
    apply(api, pod(), manifest("Sandbox", "own", {}))
    applied = list(Sandbox.objects.values_list("pk", flat=True))
    submit("bare", default_requests=False)
    Sandbox.objects.update(is_pod=False)
    released = MigrationExecutor(connection).migrate([("manifests", "0001_initial")]).apps
    for key in applied:
        released.get_model("manifests", "LastApplied").objects.create(sandbox_id=key, stated={})
    call_command("migrate", "manifests", verbosity=0)
    assert [it.name for it in Sandbox.objects.filter(is_pod=True)] == ["p"]
    assert [it.name for it in Sandbox.objects.all() if LastApplied.about(it)] == ["p", "own"]
