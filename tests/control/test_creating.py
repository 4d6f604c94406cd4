import pytest

from apps.sandboxes.models import Event, Sandbox
from tests.control.conftest import caller
from tests.support.fakes import priority_class

URL = "/api/v1/sandboxes/"
DISK = "ephemeral-storage"


def test_the_template_supplies_the_size(api):
    response = api.post(URL, {"template": "base"})
    sandbox = response.json()
    assert (response.status_code, sandbox["state"], sandbox["project"]) == (201, "Pending", "default")
    assert sandbox["requests"] == {"cpu": "10m", "memory": "128Mi"}
    assert sandbox["limits"] == {"cpu": "1", "memory": "512Mi", DISK: "4Gi"}
    assert api.get(response["Location"]).json() == api.get(f"{URL}{sandbox['name']}/").json() == sandbox


@pytest.mark.parametrize(
    ("given", "request_and_limit"),
    [
        ({"limits": {"memory": "1Gi"}}, ("1Gi", "1Gi")),
        ({"limits": {"memory": "64Mi"}}, ("64Mi", "64Mi")),
        ({"requests": {"memory": "2Gi"}}, ("2Gi", "2Gi")),
        ({"requests": {"memory": "1Mi"}}, ("1Mi", "512Mi")),
        ({"requests": {"memory": 0}, "limits": {"memory": "1G"}}, ("0", "1G")),
    ],
)
def test_a_lone_request_or_limit_implies_the_other(api, given, request_and_limit):
    sandbox = api.post(URL, given).json()
    assert (sandbox["requests"]["memory"], sandbox["limits"]["memory"]) == request_and_limit


@pytest.mark.parametrize(
    ("body", "says"),
    [
        ({"template": "bsae"}, "template: there is no template 'bsae'; did you mean base?"),
        ({"limits": {"memory": "512m"}}, "did you mean 512Mi"),
        ({"limits": {"memory": "lots"}}, "limits: memory:"),
        ({"limits": {"memory": "900Ti"}}, "limits.memory: 900Ti is not from 16Mi to 512Gi"),
        ({"limits": {"memory": 512}}, "limits.memory: 512 is not from 16Mi"),
        ({"limits": {"disk": "1Mi"}}, "1Mi is not from 64Mi"),
        ({"limits": {"cpu": 0}}, "limits.cpu: 0 is not from 10m"),
        ({"requests": {"cpu": "1e4294967297"}}, "requests: cpu:"),
        ({"requests": {"cpu": -1}}, "requests: cpu:"),
        ({"requests": {"cpu": "NaN"}}, "requests: cpu:"),
        ({"requests": {"cpu": 2}, "limits": {"cpu": 1}}, "requests.cpu: 2 is above its limit of 1"),
        ({"requests": {"mem": "1Gi"}}, "did you mean memory?"),
        ({"name": "My Box"}, "name: 'My Box' is not a valid name"),
        ({"labels": {"a b": "c"}}, "labels: 'a b' is not a valid key"),
        ({"labels": {"n": 1}}, "labels.n:"),
        ({"command": "ls -l"}, "command: give a list of words"),
        ({"command": ["a\0b"]}, "command.0: must not hold a NUL"),
        ({"env": {"A=B": "c"}}, "env: 'A=B' cannot be the name of a variable"),
        ({"env": {"A": "x" * 200_000}}, "at most 120000 bytes"),
        ({"lifetime": 0}, "lifetime:"),
        ({"lifetime": 1e30}, "lifetime:"),
        ({"lifetime": True}, "lifetime:"),
        ({"nodeSelector": {}}, "did you mean node_selector?"),
        ({"tolerations": [{"key": "a", "efect": "x"}]}, "tolerations.0: unknown field 'efect'"),
        ({"priority_class": "high"}, "priority_class: there is no priority class 'high'"),
        ({"project": "nowhere"}, "project: you have no project named 'nowhere'"),
        ([], "must be a JSON object"),
    ],
)
def test_bad_input_names_its_cause_and_makes_nothing(api, body, says):
    response = api.post(URL, body)
    assert (response.status_code, response.json()["code"]) == (
        (413, "too_large") if "may hold at most" in response.text else (400, "invalid")
    )
    assert says in response.json()["message"]
    assert not Sandbox.objects.exists()


@pytest.mark.parametrize(
    "raw", [b"", b"{", b'{"lifetime": NaN}', b"[" * 100_000, b'{"user": "\\ud800"}', b"\xff{}"]
)
def test_a_body_that_is_not_json_is_refused(api, raw):
    response = api.generic("POST", URL, raw, "application/json")
    assert response.status_code == 400
    assert "JSON" in response.json()["message"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_is_read_as_people_save_and_send_it(api, encoding):
    raw = '{\r\n "env": {"WORD": "Grüße"}\r\n}\r\n'.encode(encoding)
    assert api.generic("POST", URL, raw, "application/x-www-form-urlencoded").json()["env"] == {
        "WORD": "Grüße"
    }


def test_a_route_without_its_slash_is_not_redirected(api):
    response = api.post(URL.rstrip("/"), {})
    assert response.status_code == 404
    assert "end with a slash" in response.json()["message"]


def test_a_name_is_unique_in_its_project_until_it_is_deleted(api):
    assert api.post(URL, {"name": "web.1"}).status_code == 201
    clash = api.post(URL, {"name": "web.1"})
    assert (clash.status_code, clash.json()["code"], Event.objects.count()) == (409, "name_in_use", 1)
    assert caller("dev", "red", role="member").post(URL, {"name": "web.1"}).status_code == 201
    assert api.delete(f"{URL}web.1/").status_code == 204
    assert api.post(URL, {"name": "web.1"}).status_code == 201


def test_a_retry_with_the_same_key_gets_the_same_sandbox(api):
    key = {"Idempotency-Key": "attempt-1"}
    first = api.post(URL, {"labels": {"a": "1", "b": "2"}}, headers=key)
    again = api.post(URL, {"labels": {"b": "2", "a": "1"}}, headers=key)
    assert (again.status_code, again.json(), again["Idempotent-Replayed"]) == (201, first.json(), "true")
    assert api.post(URL, {}, headers=key).json()["code"] == "idempotency_key_reused"
    api.delete(first["Location"])
    assert api.post(URL, {"labels": {"a": "1", "b": "2"}}, headers=key).json()["state"] == "Deleted"
    assert Sandbox.objects.count() == 1
    assert caller("dev", "red", role="member").post(URL, {}, headers=key).status_code == 201


def test_priority_comes_from_the_class_or_the_global_default(api):
    assert api.post(URL, {}).json()["priority"] == 0
    priority_class("usual", 10, global_default=True)
    priority_class("polite", 99, preemption_policy="Never")
    assert api.post(URL, {}).json()["priority"] == 10
    polite = api.post(URL, {"priority_class": "polite"}).json()
    assert (polite["priority"], polite["preemption_policy"]) == (99, "Never")
    second_default = api.post("/api/v1/priority-classes/", {"name": "x", "value": 1, "global_default": True})
    assert second_default.status_code == 409
