"""Every route, with every method that it has, against every role, for one's own things and another's."""

import re
import warnings

import pytest
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Max

from apps.accounts.models import AuditEntry
from apps.common.bodies import Upload
from apps.console.policy import HEADER
from apps.sandboxes.models import Sandbox
from cubespec.environment import login_code
from tests.control.conftest import browser_of, caller
from tests.support.fakes import start_all, vacate
from tests.support.html import fields_of, parsed
from tests.support.routes import every_route
from tests.support.tenants import Tenant, furnish_cluster

OTHER = "zebra"
NOBODY, VIEWER, MEMBER, ADMIN, OPERATOR = range(5)
# Tested by themselves: these take no user, or are Django's own pages, which take only operators.
ELSEWHERE = (
    "/node/",
    "/admin/",
    "/login/",
    "/logout/",
    "/language/",
    "/password/",
    "/api/v1/uploads/",
    "/metrics",
)

# The first that begins or ends a route's shape counts. All else is read by viewers and changed by members.
NEEDS = [
    (
        OPERATOR,
        "any",
        (
            "/users/",
            "/what-if/node/",
            "/new-project/",
            "/join",
            "/api/v1/join",
            "/bind/",
            "/binding/",
            "/pool/",
        ),
    ),
    (OPERATOR, "any", ("/what-if/drain/", "/what-if/loss/", "/what-if/taints/", "/projects/{name}/delete/")),
    (OPERATOR, "any", ("/rebalance/", "/api/v1/users/", "/certificate/", "/cluster-certificate/")),
    (MEMBER, "any", ("/webhooks/{pk}/", "/api/v1/webhooks/{name}/")),
    (OPERATOR, "write", ("/api/v1/shares/", "/api/v1/resource-quotas/")),
    (
        OPERATOR,
        "form",
        ("/shares/", "/nodes/{name}/", "/profiles/", "/priority-classes/", "/quota/", "/defaults/"),
    ),
    (
        OPERATOR,
        "write",
        ("/api/v1/nodes/", "/api/v1/profiles/", "/api/v1/priority-classes/", "/api/v1/projects/"),
    ),
    (
        ADMIN,
        "any",
        ("/members/", "/members/new/", "/api/v1/audit/{id}/", "/tokens/{pk}/delete/", "/api/v1/tokens/{id}/"),
    ),
    (ADMIN, "write", ("/api/v1/members/",)),
    (VIEWER, "write", ("/what-if/placement/", "/what-if/capacity/", "/tokens/new/", "/authorize/")),
    (
        MEMBER,
        "any",
        (
            "/terminal/",
            "/files/",
            "/folder/",
            "/folder/edit/",
            "/processes/",
            "/stat/",
            "/directory/",
            "/outputs/",
            "/ports/{port}/",
        ),
    ),
]
MANIFEST = "{{apiVersion: cubeweb/v1, kind: Sandbox, metadata: {{name: new, namespace: {}}}}}"
DIGEST = "0" * 64
TYPED = {
    "name": "new", "username": "new", "password": "a long phrase", "registry": "new.invalid", "node": "n1",
    "value": 5, "min_available": 1, "max_unavailable": "", "max_replicas": 2, "deployment": "new",
    "scope": "read", "command": "work", "schedule": "@daily", "parallelism": 2,
    "url": "https://new.invalid/", "code": login_code(DIGEST),
}  # fmt: skip
BODIES = {
    "sandboxes": {}, "extend": {"lifetime": 5}, "exec": {"command": ["id"]}, "binding": {"node": "n1"},
    "volumes": {"size": "1Gi"}, "priority-classes": {"value": 5}, "profiles": {"spec": {}},
    "registry-logins": {"registry": "new.invalid", "username": "u", "password": "p"},
    "disruption-budgets": {"selector": {}, "min_available": 1}, "deployments": {"sandbox": {}},
    "autoscalers": {"deployment": "new", "max_replicas": 2}, "drain": {"node": "n1"}, "loss": {"node": "n1"},
    "taints": {"node": "n1", "taints": []}, "members": {"user": "newcomer"}, "pool": {"max": 1},
    "webhooks": {"url": "https://new.invalid/", "events": ["job.failed"]}, "users": {"username": "new"},
    "services": {"headless": True}, "stateful-sets": {"sandbox": {}},
    "cron-jobs": {"schedule": "@daily", "job": {"sandbox": {"command": ["work"]}}},
}  # fmt: skip
# Refused even to an operator, but only after the permission was checked.
IN_USE = {
    "/nodes/{name}/revoke/",
    "/api/v1/nodes/{name}/revoke/",
    "/nodes/{name}/delete/",
    "/api/v1/nodes/{name}/",
    "/projects/{name}/delete/",
    "/api/v1/projects/{name}/",
    "/api/v1/shares/",
    "/shares/new/",
    "/api/v1/resource-quotas/",
    "/rebalance/",
}


def needed(route, method):
    is_form = hasattr(route.view, "perform")
    kinds = {"any", *(["write", "form"] if method != "get" else ["form"] if is_form else [])}
    for role, kind, ends in NEEDS:
        if kind in kinds and (route.shape.startswith(ends) or route.shape.endswith(ends)):
            return role
    return MEMBER if "form" in kinds else VIEWER


def request_for(route, method, tenant, operator):
    """One that an operator gets through, so that a refusal can only be for the caller's role."""
    path = tenant.path(route)
    if method in ("get", "delete"):
        return {"path": path}
    if route.shape.startswith("/api/v1/bulk/"):
        path += "&all=true"
        return {"path": path, "data": {"labels": {"a": "b"}}, "content_type": "application/json"}
    if route.shape == "/api/v1/apply/":
        return {"path": path, "data": MANIFEST.format(tenant.name), "content_type": "application/yaml"}
    if route.shape.startswith("/api/"):
        kind = next(it for it in reversed(route.shape.split("/")) if it and "{" not in it)
        body = dict(BODIES.get(kind, {}))
        if kind == "rollback":
            body["snapshot"] = tenant.snapshot.name
        if kind == "jobs":
            body = dict(tenant.job_request)
        if "{" not in route.shape and kind not in (
            "drain",
            "loss",
            "taints",
            "rebalance",
            "users",
            "cluster-certificate",
        ):
            body |= {} if kind in ("members", "registry-logins", "join-tokens") else {"name": "new"}
            body |= (
                {}
                if kind in ("projects", "profiles", "priority-classes", "join-tokens")
                else {"project": tenant.name}
            )
        return {"path": path, "data": {} if method == "patch" else body, "content_type": "application/json"}
    if route.shape == "/authorize/":
        path += f"?digest={DIGEST}&prefix=cw_000000"
    if route.shape.endswith("/folder/edit/"):  # Its form comes from a guest, which no fake node has.
        return {"path": f"{path}?path=x", "data": {"path": "x", "text": "new"}}
    if "get" not in route.methods:
        return {"path": path, "data": {"project": tenant.name}}
    fields = fields_of(operator.get(path, {"id": tenant.running.pk}).text)
    typed = (
        TYPED
        | {"project": tenant.name}
        | ({"snapshot": tenant.snapshot.name} if "/rollback/" in path else {})
    )
    typed |= {"user": "newcomer"} if "members" in path else {}
    fields |= {
        name: it
        for name, it in typed.items()
        if name in fields and (name in ("project", "scope") or not fields[name] or not it)
    }
    fields |= {"headless": "on"} if "/services/" in path else {}
    if "manifest" in fields and not fields["manifest"]:
        fields["manifest"] = MANIFEST.format(tenant.name)
    return {"path": path, "data": fields}


def attempt(client, method, request):
    """The answer, its text, and the audited actions, all of which is then undone."""
    with transaction.atomic(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A streamed answer is read synchronously.
        before = AuditEntry.objects.aggregate(last=Max("pk"))["last"]
        response = getattr(client, method)(**request)
        text = b"".join(response).decode(errors="replace")
        done = list(AuditEntry.objects.filter(pk__gt=before).values_list("action", flat=True))
        transaction.set_rollback(True)
    return response, text, done


@pytest.fixture
def world(schedule, monkeypatch):
    monkeypatch.setattr(Upload, "of", lambda _: Upload(None))  # No fake node gets as far as reading one.
    furnish_cluster()
    own, other = Tenant("red", schedule), Tenant(OTHER, schedule)
    User.objects.create(username="newcomer")
    victim = other.submit("victim", cpu="500m", node_selector={"role": "spare"})
    schedule()
    start_all()
    own.submit("preemptor", cpu="600m", node_selector={"role": "spare"}, priority_class="high")
    schedule()
    vacate(victim)
    rule = {"topologyKey": "kubernetes.io/hostname", "namespaceSelector": {}}
    rule["labelSelector"] = {
        "matchExpressions": [
            {"key": f"{OTHER}-key", "operator": "DoesNotExist"},
            {"key": "shy", "operator": "Exists"},
        ]
    }
    other.submit(
        "hermit",
        node_name="n1",
        affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [rule]}},
    )
    schedule()
    start_all()
    return own, other


CALLERS = {
    "stranger": (NOBODY, lambda: browser_of(User.objects.create(username="stranger"))),
    "viewer": (VIEWER, lambda: browser_of(caller("viewer", "red", role="viewer").user)),
    "member": (MEMBER, lambda: browser_of(caller("member", "red", role="member").user)),
    "admin": (ADMIN, lambda: browser_of(caller("admin", "red", role="admin").user)),
    "admin's read token": (VIEWER, lambda: caller("admin", "red", role="admin", scope="read")),
    "member's token": (MEMBER, lambda: caller("member", "red", role="member")),
    "operator's ordinary token": (ADMIN, lambda: caller("root", "red")),
    "operator": (OPERATOR, lambda: browser_of(caller("root").user)),
}


# Each takes a minute.
IN_THE_LONG_RUN = ("stranger", "admin", "member's token", "operator's ordinary token")


@pytest.mark.parametrize(
    "who", [pytest.param(it, marks=pytest.mark.long if it in IN_THE_LONG_RUN else ()) for it in CALLERS]
)
def test_each_role_sees_and_does_only_what_it_may(world, who, browser):
    rank, make = CALLERS[who]
    client, faults, tried = make(), [], 0
    has_token = "token" in who
    client.default_format = None
    for route in every_route():
        if route.shape.startswith(ELSEWHERE) or (has_token and not route.shape.startswith("/api/v1/")):
            continue
        for method, tenant in ((method, tenant) for method in route.methods for tenant in world):
            request = request_for(route, method, tenant, browser)
            if has_token and request.get("content_type") == "application/json":
                request = {"path": request["path"], "data": request["data"], "format": "json"}
            response, text, done = attempt(client, method, request)
            status, where, need = response.status_code, (method, request["path"]), needed(route, method)
            tried += 1
            is_foreign = tenant.name == OTHER and rank < OPERATOR
            may = rank >= need and not is_foreign
            if (route.shape, method) == ("/api/v1/tokens/", "post") and has_token:
                may = False
            went_through = status < 400 or status == 503 or (status == 409 and route.shape in IN_USE)
            is_about_one = "{" in route.shape and not any(
                it in route.shape for it in ("nodes", "profiles", "priority-classes")
            )
            if status >= 500 and status != 503:
                faults.append(("crashed", *where))
            if may and not went_through:
                faults.append(("refused", *where, status, parsed(text).select("[role=alert]") or text[:200]))
            if done and not may:
                faults.append(("done", *where, done))
            if (
                went_through
                and not may
                and (is_about_one or (need == OPERATOR and route.shape != "/api/v1/"))
            ):
                faults.append(("let in", *where, status))
            if rank < OPERATOR and OTHER in without_echo(text, request):
                faults.append(("leaked", *where))
            if response.get("Content-Type", "").startswith("text/html") and text:
                faults += [
                    ("markup", *where)
                    for _ in parsed(text).select(
                        "img[src=x], script:not([src]), [data-injected], [onfocus], [style]"
                    )
                ]
                if "script-src" in response[HEADER] or "default-src 'self';" not in response[HEADER]:
                    faults.append(("policy", *where))
    assert tried > 150
    assert "\n".join(map(str, faults)) == ""


def without_echo(text, request):
    """An answer may repeat the very names that were asked for."""
    if OTHER not in str(request):
        return text
    for word in sorted(re.findall(rf"{OTHER}[\w.-]*", str(request)), key=len, reverse=True):
        text = re.sub(rf"{re.escape(word)}(?![\w-])", "", text)
    return text


def test_explanations_and_events_hide_other_projects(world, schedule):
    own, _ = world
    shy = own.submit("shy", node_name="n1")
    client = browser_of(caller("viewer", "red", role="viewer").user)
    Sandbox.objects.filter(pk=shy.pk).update(labels={"shy": "yes"})
    schedule()
    preemptor = Sandbox.objects.get(name="red-preemptor")
    for sandbox, said in ((shy, "anti-affinity"), (preemptor, "another project")):
        for path in (f"/sandboxes/{sandbox.pk}/why/", f"/api/v1/sandboxes/{sandbox.pk}/decisions/"):
            assert said in (text := client.get(path).text)
            assert OTHER not in text
        assert OTHER not in client.get(f"/sandboxes/{sandbox.pk}/events/").text
    assert f"{OTHER}-victim" in browser_of(caller("root").user).get(f"/sandboxes/{preemptor.pk}/why/").text


def test_django_admin_is_for_operators_alone(world):
    staff = caller("staff", "red", role="admin").user
    User.objects.filter(pk=staff.pk).update(is_staff=True)
    client = browser_of(staff)
    for route in every_route():
        if route.shape.startswith("/admin/") and route.shape.count("/") > 3:
            answer = client.get(route.filled(lambda _: 1), follow=True)
            assert answer.status_code in (403, 404) or not parsed(answer.text).select(
                "#result_list, fieldset"
            ), route
            assert OTHER not in answer.text
