"""Secrets and config maps: who sees them, and what sandboxes get."""

import base64
import json
import subprocess

import pytest
from django.apps import apps
from django.core.management import call_command
from django.db import connection

from apps.common.errors import Invalid
from apps.sandboxes.models import RegistryLogin, Sandbox
from apps.secrets.models import ConfigMap, Secret
from cubespec.export import as_manifest
from cubespec.values import Values
from cubespec.version import FIRST_RELEASE
from cubeweb.local.reencryption import reencrypt
from tests.support.fakes import as_node, fake_node, fresh, report, submit, where
from tests.support.html import fields_of
from tests.support.manifests import apply, manifest, pod, refusal
from tests.support.release import Installation

VALUE = "hunter2-hunter2"
SPELLINGS = (VALUE, base64.b64encode(VALUE.encode()).decode())
RULES = {"rules": [{"host": "api.example.org", "headers": {"X-Key": "a ${secret:db}"}}]}


def secret(api, name="db", **values):
    assert api.post("/api/v1/secrets/", {"name": name, "values": values}).status_code == 201


def values_for(node, sandbox):
    return Values.model_validate_json(as_node(node).get(f"/node/v1/sandboxes/{sandbox.pk}/values/").content)


def whole_database():
    return str([list(it._base_manager.values()) for it in apps.get_models()])


def test_no_answer_page_or_row_shows_a_value(api, browser, running):
    fake_node("n1")
    opened = api.post("/api/v1/secrets/", {"name": "db", "values": {"a": "first"}})["ETag"]
    shown = [api.put("/api/v1/secrets/db/", {"values": {"a": VALUE}}).text]
    shown += [api.patch("/api/v1/secrets/db/", {}, headers={"If-Match": opened}).text]
    assert "revision 2 of a" in shown[-1]
    api.post("/api/v1/registry-logins/", {"registry": "r.invalid", "username": "u", "password": VALUE})
    sandbox, pk = running(env_from=[{"secret": "db"}], network=RULES), Secret.objects.get().pk
    paths = ["/api/v1/secrets/", "/api/v1/audit/", "/api/v1/events/", f"/api/v1/sandboxes/{sandbox.pk}/"]
    paths += [
        "/secrets/",
        f"/secrets/{pk}/edit/",
        f"/sandboxes/{sandbox.pk}/yaml/",
        f"/admin/secrets/secret/{pk}/change/",
    ]
    pages = list(map(browser.get, paths))
    assert {it.status_code for it in pages} == {200}
    typed = {"name": "Not Valid", "project": "default", "values.key": "a", "values.value": VALUE}
    shown += [*(it.text for it in pages), browser.post("/secrets/new/", typed).text, whole_database()]
    assert not [it for it in shown if any(spelling in it for spelling in SPELLINGS)]
    assert (RegistryLogin.objects.get().password, Secret.objects.get().contents) == (
        VALUE,
        {"a": VALUE.encode()},
    )


def test_values_go_only_to_the_node_that_runs_their_user(api, running):
    own, other = fake_node("n1"), fake_node("n2")
    secret(api, a=f"{VALUE}\n")
    secret(api, "unnamed", a="b")
    sandbox = running(node_name="n1", network=RULES)
    values = values_for(own, sandbox)
    assert (values.injections[0].headers, values.variables, values.folders) == (
        {"X-Key": f"a {VALUE}"},
        [],
        [],
    )
    assert VALUE not in as_node(own).get(f"/node/v1/sandboxes/{sandbox.pk}/").text
    assert as_node(other).get(path := f"/node/v1/sandboxes/{sandbox.pk}/values/").status_code == 409
    assert api.get(path).status_code == 401
    report(sandbox, "exited", exit_code=0)
    assert as_node(own).get(path).status_code == 409


def test_a_sandbox_waits_for_what_is_missing(api, schedule, django_capture_on_commit_callbacks):
    fake_node("n1")
    api.post("/api/v1/projects/", {"name": "other"})
    api.post("/api/v1/secrets/", {"name": "db", "project": "other", "values": {"a": "b"}})
    sandbox = submit(env_from=[{"secret": "db", "key": "a"}, {"configMap": "absent", "optional": True}])
    for method, body, message in (
        ("get", {}, "Secret/db does not exist."),
        ("post", {"name": "db", "values": {"b": "1"}}, "Secret/db has no key a."),
        ("put", {"binary_values": {"a": "/w=="}}, "The value for a is not text. Take it as a file."),
        (
            "patch",
            {"values": {"a": "x" * 200_000}},
            "Its command and variables come to more than 120000 bytes.",
        ),
        ("patch", {"values": {"a": "1"}}, ""),
    ):
        with django_capture_on_commit_callbacks(execute=True):
            getattr(api, method)("/api/v1/secrets/" + "db/" * (method != "post"), body)
        schedule()
        assert fresh(sandbox).message == message
    assert where(sandbox) == ("Starting", "n1")


def test_a_node_of_the_release_gets_no_sandbox_that_it_would_start_wrongly(api, schedule):
    node, plain, private = fake_node("n1"), submit(), submit(private_network="lab")
    schedule()
    statuses = [as_node(node, 1).get(f"/node/v1/sandboxes/{it.pk}/").status_code for it in (plain, private)]
    assert (statuses, where(private)) == ([200, 204], ("Pending", None))
    assert "too old" in fresh(private).message


def test_a_node_of_the_release_can_read_its_orders_and_gets_no_rules(api, schedule, tmp_path):
    node = fake_node("n1", software_version=FIRST_RELEASE)
    probes = {"readiness": {"tcpSocket": {"port": 80}}}
    sandbox = submit(
        network={"allow": ["example.org"]}, probes=probes, host_ports=[{"hostPort": 80, "containerPort": 80}]
    )
    schedule()
    order = as_node(node, 1).get(f"/node/v1/sandboxes/{sandbox.pk}/").content
    read = "import cubespec.messages as it; print(*it.Order.model_validate_json(input()).spec.network.allow)"
    python = Installation(tmp_path).program[0]
    assert subprocess.check_output([python, "-P", "-c", read], input=order) == b"example.org\n"
    refused = api.put(f"/api/v1/sandboxes/{sandbox.pk}/network/", RULES)
    assert (refused.status_code, "too old" in refused.json()["message"]) == (409, True)


CONTAINER = {
    "command": ["echo", "$(A) $(B) $$(B) $(C) $(D)"],
    "envFrom": [{"secretRef": {"name": "db"}}, {"configMapRef": {"name": "cm"}, "prefix": "P_"}],
    "env": [
        {"name": "A", "value": "stated"},
        {"name": "C", "value": "$(B)+$(P_k)"},
        {"name": "CPU", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu"}}},
        {"name": "APP", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['app']"}}},
        {"name": "K", "valueFrom": {"configMapKeyRef": {"name": "cm", "key": "absent", "optional": True}}},
    ],
    "resources": {"limits": {"cpu": "1500m"}},
    "ports": [{"name": "http", "containerPort": 80}],
    "lifecycle": {"preStop": {"httpGet": {"port": "http"}}},
    "volumeMounts": [{"name": "all", "mountPath": "/etc/all"}],
}
SOURCES = [
    {"secret": {"name": "db", "items": [{"key": "B", "path": "in/b", "mode": 256}]}},
    {"configMap": {"name": "cm"}},
    {"downwardAPI": {"items": [{"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}]}},
]


def test_a_pod_means_what_it_does_in_kubernetes_and_its_export_applies_again(api, schedule):
    node = fake_node("n1")
    objects = [
        pod(
            "p", CONTAINER, labels={"app": "x"}, volumes=[{"name": "all", "projected": {"sources": SOURCES}}]
        ),
        manifest("Secret", "db", data={"A": "MQ==", "B": "b3Zl\ncg=="}, stringData={"B": "2"}, type="Opaque"),
        manifest("ConfigMap", "cm", data={"k": "你好"}),
    ]
    assert apply(api, *objects) == ["created"] * 3
    schedule()
    values = values_for(node, sandbox := Sandbox.objects.get())
    env = sandbox.env | values.environment(sandbox.env, "")
    assert env == {"A": "stated", "B": "2", "P_k": "你好", "C": "2+你好", "CPU": "2", "APP": "x"}
    assert (values.expanded_words, sandbox.command) == (2, CONTAINER["command"])
    files = {it.name: (it.mode, it.content.decode()) for it in values.folders[0].files}
    assert files == {"in/b": (0o400, "2"), "k": (0o644, "你好"), "labels": (0o644, 'app="x"')}
    exported = [
        as_manifest(collection, json.loads(api.get(f"/api/v1/{collection}/{name}/").text))
        for collection, name in (("sandboxes", "p"), ("secrets", "db"), ("config-maps", "cm"))
    ]
    assert apply(api, *objects) == apply(api, *exported) == ["unchanged"] * 3
    assert Secret.objects.get().contents == {"A": b"1", "B": b"2"}


@pytest.mark.parametrize(
    ("document", "expected", "status"),
    [
        (manifest("Secret", "s", data={"a": "not base64!"}), "data.a: is not base64", 400),
        (manifest("Secret", "s", stringData={"../a": "b"}), "a key has at most 253", 400),
        (manifest("ConfigMap", "c", data={"a": "x" * (2 << 20)}), "at most 1,000 keys and 1 MiB", 413),
        (
            pod("p", {"env": [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.nam"}}}]}),
            "did you mean metadata.name?",
            400,
        ),
        (
            pod("p", {"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "s"}}}]}),
            "key: is required",
            400,
        ),
    ],
)
def test_a_faulty_manifest_is_refused_with_its_cause(api, document, expected, status):
    assert expected in refusal(api, document, status=status)


@pytest.mark.parametrize(
    "headers", [{"Host": "other"}, {"A": "b\r\nC: d"}, {"A": "${secrets.db}"}, {"A b": "c"}]
)
def test_a_rule_cannot_redirect_or_split_a_request(headers):
    with pytest.raises(Invalid, match=r"network\.rules\.0\.headers"):
        submit(network={"rules": [{"host": "a.example.org", "headers": headers}]})


def test_a_secret_that_would_split_a_request_is_not_sent(api, running):
    node = fake_node("n1")
    secret(api, a="b")
    sandbox = running(network=RULES)
    api.put("/api/v1/secrets/db/", {"values": {"a": "b\r\nHost: other"}})
    (injection,) = values_for(node, sandbox).injections
    assert (injection.headers, injection.problem) == (
        {},
        "The header X-Key for api.example.org would not be one line of ASCII.",
    )


def test_an_immutable_one_keeps_its_values(api):
    api.post("/api/v1/config-maps/", {"name": "c", "values": {"a": "1"}, "immutable": True})
    for change in ({"values": {"a": "2"}, "immutable": True}, {"values": {"a": "1"}}):
        assert api.put("/api/v1/config-maps/c/", change).json()["code"] == "immutable"
    assert api.patch("/api/v1/config-maps/c/", {"labels": {"a": "b"}}).json()["values"] == {"a": "1"}


@pytest.mark.parametrize(("collection", "model"), [("secrets", Secret), ("config-maps", ConfigMap)])
def test_a_form_changes_only_the_values_that_were_edited(api, browser, collection, model):
    values = {
        "values": {"crlf": "a\r\nb", "edited": "1", "lines": "\na\n"},
        "binary_values": {"bytes": "/w=="},
    }
    api.post(f"/api/v1/{collection}/", {"name": "x", "annotations": {"a": "b"}, **values})
    before, url = model.objects.get().contents, f"/{collection}/{model.objects.get().pk}/edit/"
    typed = fields_of(browser.get(url).text)
    shown = ["", "a\r\nb", "2", "\r\na\r\n"] if model is ConfigMap else ["", "", "2", ""]
    assert browser.post(url, typed | {"values.key": sorted(before), "values.value": shown}).status_code == 302
    assert (model.objects.get().contents, model.objects.get().annotations) == (
        before | {"edited": b"2"},
        {"a": "b"},
    )


def test_a_new_key_takes_over_and_a_lost_one_is_named(api, settings, schedule):
    fake_node("n1")
    secret(api, a=VALUE)
    api.post("/api/v1/registry-logins/", {"registry": "r.invalid", "username": "u", "password": VALUE})
    old, settings.ENCRYPTION_KEYS = settings.ENCRYPTION_KEYS, ["n" * 32]
    sandbox = submit(env_from=[{"secret": "db"}])
    schedule()
    assert "not in CUBEWEB_ENCRYPTION_KEYS" in fresh(sandbox).message
    assert (reencrypt(problems := []), len(problems)) == ((0, 0), 2)
    settings.ENCRYPTION_KEYS = ["n" * 32, *old]
    assert (reencrypt(problems := []), problems) == ((2, 0), [])
    settings.ENCRYPTION_KEYS = ["n" * 32]
    assert (Secret.objects.get().contents["a"].decode(), RegistryLogin.objects.get().password) == (
        VALUE,
        VALUE,
    )


@pytest.mark.django_db(transaction=True)
def test_the_releases_registry_passwords_are_encrypted_by_the_upgrade(api):
    api.post("/api/v1/registry-logins/", {"registry": "r.invalid", "username": "u", "password": VALUE})
    try:
        call_command("migrate", "sandboxes", "0014", verbosity=0)
        assert connection.cursor().execute("SELECT password FROM sandboxes_registrylogin").fetchall() == [
            (VALUE,)
        ]
    finally:
        call_command("migrate", verbosity=0)
    assert (RegistryLogin.objects.get().password, VALUE in whole_database()) == (VALUE, False)
