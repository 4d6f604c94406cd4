import re

from django.apps import apps
from django.contrib import admin
from django.test import Client
from django.utils import timezone

from apps.accounts.actions import use_token
from apps.accounts.actors import CLUSTER
from apps.accounts.models import AuditEntry, Identity, Project
from apps.e2b.models import PendingBuild, SdkOptions
from apps.jobs.actions import controller
from apps.nodes.models import Node
from apps.sandboxes.actions.snapshots import take_snapshot
from apps.sandboxes.models import (
    Blob,
    Build,
    CachedStep,
    HeldState,
    HostLog,
    LayerIndex,
    Result,
    SourceUse,
    Template,
    Upload,
)
from apps.scheduling.models import DisruptionBudget
from apps.scheduling.shares import sample_shares
from apps.secrets import authority
from apps.services.models import Peer, SandboxAddress
from apps.usage import accounting
from apps.usage.models import EndedRun
from tests.control.conftest import caller
from tests.support.fakes import (
    change_node,
    fake_node,
    fresh,
    priority_class,
    report,
    save,
    submit,
    volume,
    where,
)
from tests.support.html import fields_of
from tests.support.jobs import new_job
from tests.support.kinds import SAMPLES
from tests.support.manifests import EXAMPLES, apply


def test_every_model_has_pages_that_render(api, browser, schedule):
    apply(api, (EXAMPLES / "autoscaler.yaml").read_bytes())
    change_node(fake_node("n1"), taints=[{"key": "a", "effect": "PreferNoSchedule"}])
    priority_class("high", 1)
    caller("dev", role="member")
    DisruptionBudget.objects.create(project=Project.objects.get(), name="b", min_available=1)
    volume("data")
    api.post("/api/v1/join-tokens/", {})
    api.put("/api/v1/projects/default/quota/", {"cpu": 100})
    Client().post("/login/", {"username": "nobody", "password": "wrong"})
    api.post("/api/v1/templates/", {"name": "own"})
    api.post(
        "/api/v1/registry-logins/", {"registry": "a.invalid", "username": "u", "password": "gateway secret"}
    )
    Build.objects.update(encrypted_login="gateway secret")
    sandbox = submit(env={"X": "<script>"})
    SdkOptions.objects.create(sandbox=sandbox)
    api.get(f"/api/v1/sandboxes/{sandbox.pk}/ports/80/")
    schedule()
    take_snapshot(CLUSTER, report(sandbox, "running"))
    save(sandbox)
    Node.objects.update(heartbeat_at=timezone.now())  # Time is counted only up to the last heartbeat.
    accounting.count_running()
    project, blob = Project.objects.get(), Blob.objects.first()
    CachedStep.objects.create(project=project, key="k")
    HeldState.objects.create(name="held", sandbox=sandbox)
    LayerIndex.objects.create(blob=blob, data=b"")
    Upload.objects.create(project=project, blob=blob, alias="a")
    PendingBuild.objects.create(project=project, name="own")
    for collection in ("secrets", "config-maps", "services", "stateful-sets", "cron-jobs", "shares"):
        api.post(f"/api/v1/{collection}/", SAMPLES[collection].new | {"name": "x"})
    api.put("/api/v1/secrets/x/", {"values": {"a": "gateway secret"}})
    authority.issue(project, ["a.invalid"])
    new_job(api, variables=[{"A": "a"}])
    controller.sweep()
    sample_shares()
    Result.objects.create(sandbox=sandbox, project=project, name="main")
    HostLog.objects.create(sandbox=sandbox)
    SourceUse.objects.create(sandbox=sandbox, project=project, source="Secret/x")
    SandboxAddress.objects.create(sandbox=sandbox, project=project)
    Peer.objects.create(node=Node.objects.get(), host="h", port=1, secret="gateway secret")
    Identity.objects.create(user=api.user, issuer="https://login.invalid", subject="s")
    api.post("/api/v1/webhooks/", SAMPLES["webhooks"].new | {"name": "x"})
    api.post("/api/v1/webhooks/x/test/")
    EndedRun.objects.create(run={})
    for model in (model for model in apps.get_models() if model.__module__.startswith("apps.")):
        assert admin.site.is_registered(model)
        assert model.objects.exists(), model
        url = f"/admin/{model._meta.app_label}/{model._meta.model_name}/"
        for page in (url, f"{url}?q=x", f"{url}{model.objects.first().pk}/change/"):
            response = browser.get(page)
            assert response.status_code == 200, page
            assert "gateway secret" not in response.text.lower()


def test_deleting_a_sandbox_goes_through_its_node(browser, schedule):
    fake_node("n1")
    sandbox = submit()
    schedule()
    browser.post(f"/admin/sandboxes/sandbox/{sandbox.pk}/delete/", {"post": "yes"})
    assert where(sandbox) == ("Terminating", "n1")
    assert AuditEntry.objects.get(action="sandbox.delete").actor == "operator"


def test_a_taint_and_a_cordon_reach_the_scheduler(browser, schedule):
    tainted, cordoned = fake_node("n1"), fake_node("n2")
    schedule()
    browser.post("/admin/nodes/taint/add/", {"node": tainted.pk, "key": "gpu", "effect": "NoSchedule"})
    chosen = {"action": "cordon", "_selected_action": cordoned.pk}
    question = browser.post("/admin/nodes/node/", chosen).text
    assert not Node.objects.get(pk=cordoned.pk).cordoned
    browser.post("/admin/nodes/node/", fields_of(question, "#content form:has([name=confirmed])"))
    sandbox = submit()
    schedule()
    assert "1 node(s) had untolerated taint(s), 1 node(s) were unschedulable" in fresh(sandbox).message


def test_an_action_that_refuses_shows_why(browser):
    node = fake_node("n1")
    fields = fields_of(browser.get(url := f"/admin/nodes/node/{node.pk}/change/").text, "#node_form")
    page = browser.post(url, fields | {"labels": '{"a b": "c"}'}, follow=True)
    assert "is not a valid key" in page.text
    assert Node.objects.get().labels == node.labels
    submit("tenant")
    page = browser.post(
        f"/admin/accounts/project/{Project.objects.get().pk}/delete/", {"post": "yes"}, follow=True
    )
    assert "in use by tenant" in page.text


def test_a_template_is_edited_in_quantities(browser):
    url = f"/admin/sandboxes/template/{Template.objects.get(name='base').pk}/change/"
    assert "512Mi" in browser.get(url).text
    limits = '{"cpu": "2", "memory": "1Gi", "disk": "8Gi"}'
    browser.post(url, {"limits": limits})
    assert submit().limits == {"cpu": 2000, "memory": 1 << 30, "ephemeral-storage": 8 << 30}


def test_a_new_token_is_shown_once(browser, api):
    fields = {"name": "ci", "user": api.user.pk, "project": Project.objects.get().pk, "scope": "write"}
    (secret,) = re.findall(r"cw_[0-9a-f]{48}", browser.post("/admin/accounts/token/add/", fields).text)
    assert secret not in browser.get(f"/admin/accounts/token/{use_token(secret).pk}/change/").text


def test_taints_are_edited_on_their_nodes_page(browser):
    node = fake_node("n1")
    change_node(
        node, taints=[{"key": "old", "effect": "NoSchedule"}, {"key": "kept", "effect": "NoSchedule"}]
    )
    url = f"/admin/nodes/node/{node.pk}/change/"
    fields = fields_of(browser.get(url).text, "#node_form")
    browser.post(
        url, fields | {"taints-0-DELETE": "on", "taints-2-key": "new", "taints-2-effect": "NoExecute"}
    )
    assert list(map(str, node.taints.all())) == ["kept:NoSchedule", "new:NoExecute"]
    assert "new" in str(AuditEntry.objects.filter(actor="operator").first().details)


def test_users_are_changed_through_audited_actions(browser, api):
    browser.post(
        "/admin/auth/user/add/", {"username": "dev", "is_active": "on", "new_password": "a long phrase"}
    )
    assert Client().login(username="dev", password="a long phrase")
    assert AuditEntry.objects.get(action="user.create").actor == "operator"
    page = browser.post(f"/admin/auth/user/{api.user.pk}/change/", {"username": "operator"}, follow=True)
    assert "is the only operator" in page.text
