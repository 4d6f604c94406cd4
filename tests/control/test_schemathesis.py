"""No request to an operation of the OpenAPI schema crashes the server, or the scheduler after it."""

import base64
import json
import re
from urllib.parse import quote, urlencode

import httpx
import pytest
import schemathesis
from django.contrib.auth.models import User
from django.db import connection, transaction
from hypothesis import Phase, given
from hypothesis import strategies as st
from schemathesis import GenerationMode

from apps.deployments.actions import autoscaling, replicas, stateful_sets
from apps.jobs.actions import controller, schedules
from apps.scheduling.passes import Scheduler
from apps.scheduling.view import ClusterView, shared_view
from tests.control.conftest import caller, settle
from tests.control.test_matrix import request_for
from tests.support.fakes import start_all
from tests.support.fuzzing import EFFORT, at, fuzzing, places, replaced
from tests.support.routes import every_route
from tests.support.tenants import Tenant, furnish_cluster

# What generated data seldom holds, and databases and clocks dislike.
AWKWARD = {
    "string": ["a\0b", "a" * 300, "9" * 30],
    "integer": [2**31, 10**30, -(10**30)],
    "number": [1e308, -1e308, 10**400],
}
AWKWARD_MOMENTS = ["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59"]
LONGEST_URL = 65_000
SWEEPS = (replicas.sweep, autoscaling.sweep, stateful_sets.sweep, schedules.sweep, controller.sweep)


class Checkpoint:
    """A copy of every table. The server has its own connections, so no transaction could undo its work."""

    def __init__(self):
        self._tables = connection.introspection.table_names()
        self._each('CREATE TEMPORARY TABLE "kept_{0}" AS SELECT * FROM "{0}"')

    def _each(self, *statements):
        with transaction.atomic(), connection.cursor() as cursor:
            for statement in statements:
                for table in self._tables:
                    cursor.execute(statement.format(table))

    def restore(self):
        self._each('DELETE FROM "{0}"', 'INSERT INTO "{0}" SELECT * FROM "kept_{0}"')
        shared_view.forget()

    def drop(self):
        self._each('DROP TABLE "kept_{0}"')


class Target:
    """Every request meets the same cluster, so a fault can be repeated from its request alone."""

    def __init__(self, client, tenant, log):
        self.client, self.tenant, self.checkpoint, self._log = client, tenant, Checkpoint(), log
        self.document = client.get("/api/schema/", params={"format": "json"}).json()
        self.faults, self.reached = {}, set()

    def operations(self):
        """Each, with a request for it that gets through."""
        schema = schemathesis.openapi.from_dict(self.document)
        routes = {(it.shape.replace("{pk}", "{id}"), how): it for it in every_route() for how in it.methods}
        for operation in (it.ok() for it in schema.get_all_operations()):
            good = request_for(routes[operation.path, operation.method], operation.method, self.tenant, None)
            path, _, query = good["path"].partition("?")
            names = re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", operation.path), path).groupdict()
            body = good.get("data")
            yield operation, {"names": names, "query": dict(httpx.QueryParams(query)), "body": body}

    def send(self, operation, names, query, body, headers=None):
        path = operation.path.format_map({name: quote(str(it), safe="") for name, it in names.items()})
        if "timeout" in {it.name for it in operation.query} and is_a_long_wait(query.get("timeout", 60)):
            query = query | {"timeout": 0.01}  # No fake node ever does what is waited for.
        url = f"{path}?{urlencode(query, doseq=True, errors='surrogatepass')}"
        if len(url) > LONGEST_URL:  # The client would refuse to send it.
            return
        is_raw = isinstance(body, str) and not path.endswith("/exec/")
        content = body if isinstance(body, bytes | None) else (body if is_raw else json.dumps(body))
        content = content.encode(errors="surrogatepass") if isinstance(content, str) else content
        with self.client.stream(operation.method, url, content=content, headers=headers) as answer:
            status = answer.status_code
            if not (status == 200 and "watch" in query):  # A watch never ends.
                answer.read()
        # A query that the database chokes on can look like an outage.
        is_from_a_fake_node = status == 503 and "n1" in answer.json()["message"]
        if status >= 500 and not is_from_a_fake_node:
            self.faults.setdefault(operation.label, []).append(f"{status} {url[:300]} {content!r:.500}")
        elif status not in (400, 404):
            self.reached.add(operation.label)
        if operation.method != "get" and status not in (400, 404):
            self._log.clear()
            try:
                for sweep in SWEEPS:
                    sweep()
                settle(Scheduler(ClusterView(), seed=0))
                # A controller logs what goes wrong with one row, and goes on.
                assert not (errors := [it.exc_info[1] for it in self._log.records if it.exc_info]), errors
            except Exception as error:
                self.faults.setdefault(operation.label, []).append(f"then {error!r} {url} {content!r:.500}")
            self.checkpoint.restore()

    def assert_sound(self):
        assert not self.faults, "\n".join(
            f"{label}: {it}" for label, found in self.faults.items() for it in found[:5]
        )


def is_a_long_wait(timeout):
    try:
        return 0.01 < float(timeout[-1] if isinstance(timeout, list) else timeout) <= 600
    except (ValueError, TypeError, OverflowError):
        return False
    except IndexError:
        return True


@pytest.fixture
def target(server, schedule, settings, caplog):
    settings.REQUESTS_A_SECOND = 1e6
    furnish_cluster()
    tenant = Tenant("red", schedule)
    User.objects.create(username="newcomer")
    token = caller("operator", "red", scope="operator").defaults["HTTP_AUTHORIZATION"]
    # On a connection that is kept, each answer would wait for a delayed acknowledgement.
    headers = {"Authorization": token, "Connection": "close"}
    with httpx.Client(base_url=f"http://{server}", headers=headers, trust_env=False, timeout=90) as client:
        yield (target := Target(client, tenant, caplog))
    target.checkpoint.drop()


@pytest.mark.parametrize("mode", GenerationMode, ids=lambda it: it.value)
@pytest.mark.long
def test_generated_requests(target, mode):
    for operation, good in target.operations():
        fuzz(target, operation, good, mode)
    target.assert_sound()


def fuzz(target, operation, good, mode):
    if mode is GenerationMode.NEGATIVE and not (operation.query or operation.body):
        return

    @fuzzing(2, phases=[Phase.generate])
    @given(operation.as_strategy(mode), st.randoms(use_true_random=True))
    def run(case, random):
        body = case.body if isinstance(case.body, dict | list | str | int | float | bytes) else None
        query = case.query if isinstance(case.query, dict) else {}
        headers = {name: it for name, it in (case.headers or {}).items() if name == "Idempotency-Key"}
        headers = {name: quote(str(it)) for name, it in headers.items()}
        target.send(operation, case.path_parameters or {}, query, body, headers)
        # Made-up names find nothing, and one bad field hides the others. So, a part at a time:
        for name in random.sample(sorted(query), min(len(query), 2)):
            target.send(operation, **good | {"query": good["query"] | {name: query[name]}})
        if isinstance(body, dict) and isinstance(good["body"], dict):
            for name in random.sample(sorted(body), min(len(body), 3)):
                target.send(operation, **good | {"body": good["body"] | {name: body[name]}})
        elif body is not None:
            target.send(operation, **good | {"body": body})

    run()


def awkward_for(schema):
    for choice in schema.get("anyOf", [schema]):
        if choice.get("format") == "date-time":
            yield from AWKWARD_MOMENTS
        elif isinstance(kind := choice.get("type"), str):
            yield from AWKWARD.get(kind, ())


@pytest.mark.long
def test_awkward_values_in_each_parameter_and_field(target):
    labels, tried = set(), set()
    for operation, good in target.operations():
        labels.add(operation.label)
        target.send(operation, **good)
        described = target.document["paths"][operation.path][operation.method]
        for parameter in described.get("parameters", ()):
            # The operations on one kind of object share most of their parameters, and the code for them.
            alike = operation.label if EFFORT > 1 else operation.path.split("/")[3], str(parameter)
            if alike not in tried and (part := {"path": "names", "query": "query"}.get(parameter["in"])):
                tried.add(alike)
                for value in awkward_for(parameter["schema"]):
                    target.send(operation, **good | {part: good[part] | {parameter["name"]: value}})
        if isinstance(good["body"], dict) and "requestBody" in described:
            reference = described["requestBody"]["content"].get("application/json", {}).get("schema", {})
            model = target.document["components"]["schemas"].get(reference.get("$ref", "").split("/")[-1], {})
            for name, field in model.get("properties", {}).items():
                for value in awkward_for(field):
                    target.send(operation, **good | {"body": good["body"] | {name: value}})
    target.assert_sound()
    assert labels - target.reached == set()


TERM = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"a": "b"}}}
NESTED = {
    "POST /api/v1/sandboxes/": {
        "host_ports": [{"hostPort": 8080, "containerPort": 80, "hostIP": "::1"}],
        "tolerations": [{"key": "a", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5}],
        "topology_spread_constraints": [TERM | {"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}],
        "requests": {"cpu": 1, "a.io/b": 0},
        "network": {"bandwidth": 10_000_000, "deny": ["::1"]},
    },
    "PATCH /api/v1/nodes/{name}/": {
        "taints": [{"key": "a", "effect": "NoExecute", "timeAdded": "2020-01-01T00:00:00Z"}],
        "allocatable_cap": {"cpu": 1, "a.io/b": 1},
    },
    "POST /api/v1/what-if/taints/": {
        "taints": [{"key": "a", "effect": "NoExecute", "timeAdded": "2020-01-01T00:00:00Z"}]
    },
    "POST /api/v1/jobs/": {
        "completions": 2,
        "completion_mode": "Indexed",
        "variables": [{"A": "b"}, {"A": "c"}],
        "success_policy": {"rules": [{"succeededIndexes": "0", "succeededCount": 1}]},
    },
    "POST /api/v1/services/": {"ports": [{"port": 80, "targetPort": 8000, "name": "web"}]},
    "POST /api/v1/stateful-sets/": {"claims": [{"name": "data", "size": 100_000_000}]},
    "POST /api/v1/profiles/": {"spec": {"description": "x"}},
    "PUT /api/v1/projects/{name}/quota/": {"cpu": 1, "memory": 1, "sandboxes": 1},
    "POST /api/v1/disruption-budgets/": {"min_available": "5%"},
    "POST /api/v1/deployments/": {"max_surge": "5%", "max_unavailable": 1},
}


def test_awkward_values_deep_in_a_body(target):
    tolerant = NESTED["POST /api/v1/sandboxes/"]["tolerations"][0] | {"tolerationSeconds": 2**63 - 1}
    target.tenant.submit("tolerant", node_name="n1", tolerations=[tolerant])
    settle(Scheduler(ClusterView(), seed=0))
    start_all()
    target.checkpoint.drop()
    target.checkpoint = Checkpoint()
    for operation, good in target.operations():
        if nested := NESTED.get(operation.label):
            target.send(operation, **good | {"body": (body := good["body"] | nested)})
            assert operation.label in target.reached
            for path in places(nested):
                was = at(nested, path)
                texts = [f"{was}%\0", "²%", *(AWKWARD_MOMENTS if path[-1] == "timeAdded" else ())]
                for value in {str: texts, int: [2**63 - 1, -(10**30)]}.get(type(was), ()):
                    target.send(operation, **good | {"body": replaced(body, path, value)})
    target.assert_sound()


@pytest.mark.parametrize("cursor", ["p=%00", f"p={10**30}", f"o={10**30}", "p=0001-01-01T00:00%2B23:59"])
def test_a_made_up_cursor(api, schedule, cursor):
    furnish_cluster()
    Tenant("red", schedule)
    for kind in ("nodes", "sandboxes", "events", "audit", "projects", "templates", "snapshots", "tokens"):
        with transaction.atomic():
            answer = api.get(f"/api/v1/{kind}/", {"cursor": base64.b64encode(cursor.encode()).decode()})
            transaction.set_rollback(True)  # PostgreSQL takes no more in a transaction that saw an error.
        assert answer.status_code in (200, 400)


def test_a_nul_in_a_path_or_a_query_is_refused(server):
    for path in ("/api/v1/sandboxes/a%00b/ports/80/", "/api/v1/nodes/?a=%00", "/login/?next=%00"):
        answer = httpx.get(f"http://{server}{path}", trust_env=False)
        assert (answer.status_code, answer.json()["code"]) == (400, "invalid")


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("profiles", {"name": "a", "spec": {"description": "\0"}}, "spec.description"),
        ("sandboxes", {"network": {"deny": ["::1%\0"]}}, "network.deny"),
        (
            "sandboxes",
            {"host_ports": [{"hostPort": 8080, "containerPort": 80, "hostIP": "::1%\0"}]},
            "host_ports.0.hostIP",
        ),
    ],
)
def test_a_nul_in_a_nested_structure_is_refused(api, path, body, field):
    assert api.post(f"/api/v1/{path}/", body).json()["fields"] == {field: "must not hold a NUL character"}
