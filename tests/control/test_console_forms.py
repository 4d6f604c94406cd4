"""What is typed into the console's forms becomes the request that the API would take."""

import pytest

from apps.accounts.models import AuditEntry
from apps.console.forms.sandbox import SandboxForm
from apps.sandboxes.models import Sandbox
from apps.scheduling.models import Profile
from cubespec.requests import NewSandbox
from tests.support.fakes import change_node, fake_node, fresh, priority_class, set_quota, submit, volume
from tests.support.html import errors_of, fields_of, parsed
from tests.support.manifests import EXAMPLES
from tests.support.routes import every_route
from tests.support.tenants import Tenant, furnish_cluster, pages

NEW = "/sandboxes/new/"
DIALOG = {"headers": {"HX-Request": "true", "HX-Target": "dialog"}}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def rows(name, columns, *values):
    return {
        f"{name}.{column}": [row[number] for row in values] for number, column in enumerate(columns.split())
    }


TYPED = {
    "name": "job",
    "command": "sh -c 'echo hi'",
    "lifetime": "1h30m",
    "labels": "app=web\r\n\r\ntier = a\r\n",
    "requests__cpu": " 250m ",
    "requests__others": "example.com/gpu=1",
    "limits__ephemeral-storage": "8Gi",
    "priority_class": "high",
    "node_selector": "zone=a",
    "on_eviction": "Terminate",
    "no_default_requests": "on",
    "network__allow": "example.org, 203.0.113.0/24",
    "probes": "readiness: {tcpSocket: {port: 80}}",
    **rows(
        "tolerations",
        "key operator value effect tolerationSeconds",
        ("gpu", "Exists", "", "NoExecute", "5m"),
        ("",) * 5,
    ),
    **rows(
        "affinity",
        "kind labelSelector topologyKey namespaces weight",
        ("nodeAffinity", "cores>8,!spot", "", "", ""),
        ("podAntiAffinity", "app=web", "", "", "50"),
    ),
    **rows(
        "topology_spread_constraints",
        "labelSelector topologyKey maxSkew minDomains whenUnsatisfiable",
        ("app in (a,b)", "zone", "", "", "ScheduleAnyway"),
    ),
    **rows("host_ports", "hostPort containerPort protocol hostIP", ("8080", "80", "UDP", "")),
    **rows("mounts", "path volume sub_path read_only", ("/data", "data", "", "True")),
}
ASKED = {
    "name": "job",
    "project": "default",
    "command": ["sh", "-c", "echo hi"],
    "lifetime": 5400,
    "labels": {"app": "web", "tier": "a"},
    "requests": {"cpu": "250m", "example.com/gpu": "1"},
    "limits": {"ephemeral-storage": "8Gi"},
    "priority_class": "high",
    "node_selector": {"zone": "a"},
    "on_eviction": "Terminate",
    "default_requests": False,
    "network": {"allow": ["example.org", "203.0.113.0/24"]},
    "probes": {"readiness": {"tcpSocket": {"port": 80}}},
    "tolerations": [{"key": "gpu", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}],
    "affinity": {
        "nodeAffinity": {
            REQUIRED: {
                "nodeSelectorTerms": [
                    {
                        "matchExpressions": [
                            {"key": "cores", "operator": "Gt", "values": ["8"]},
                            {"key": "spot", "operator": "DoesNotExist"},
                        ]
                    }
                ]
            }
        },
        "podAntiAffinity": {
            PREFERRED: [
                {
                    "weight": 50,
                    "podAffinityTerm": {
                        "topologyKey": "kubernetes.io/hostname",
                        "labelSelector": {"matchLabels": {"app": "web"}},
                    },
                }
            ]
        },
    },
    "topology_spread_constraints": [
        {
            "maxSkew": 1,
            "topologyKey": "zone",
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchExpressions": [{"key": "app", "operator": "In", "values": ["a", "b"]}]},
        }
    ],
    "host_ports": [{"hostPort": 8080, "containerPort": 80, "protocol": "UDP"}],
    "mounts": [{"path": "/data", "volume": "data", "read_only": True}],
}


@pytest.fixture
def blank(browser):
    priority_class("high", 10)
    volume("data")
    return fields_of(browser.get(NEW).text)


def test_the_form_has_every_field_of_the_api():
    offered = {name.removeprefix("no_").partition("__")[0] for name in SandboxForm.base_fields}
    assert offered == set(NewSandbox.model_fields)
    assert set(" ".join(SandboxForm.sections.values()).split()) == set(SandboxForm.base_fields)


@pytest.mark.parametrize("switches", [0, 1, 2, 3])
def test_fields_and_yaml_ask_for_the_same(browser, blank, switches):
    fields = blank | TYPED
    for number in range(switches):
        fields = fields_of(browser.post(NEW, fields | {"switch": ""}).text)
        assert ("manifest" in fields) == (number % 2 == 0)
    assert not Sandbox.objects.exists()
    assert browser.post(NEW, fields).status_code == 302
    assert Sandbox.objects.get().request == ASKED


def test_yaml_that_the_fields_cannot_hold_stays_yaml(browser):
    manifest = '{apiVersion: cubeweb/v1, kind: Sandbox, metadata: {name: a}, spec: {env: {A: "two\\nlines"}}}'
    page = browser.post(NEW, {"manifest": manifest, "switch": ""}).text
    assert "stays YAML" in errors_of(page)["Manifest"]
    assert fields_of(page)["manifest"] == manifest


@pytest.mark.parametrize(
    ("typed", "label", "said"),
    [
        ({"name": "No Good"}, "Name", "lower"),
        ({"template": "bsae"}, "Template", "did you mean base"),
        ({"requests__memory": "512m"}, "Memory request", "512Mi"),
        ({"requests__cpu": "2", "limits__cpu": "1"}, "CPU request", "above its limit"),
        ({"limits__ephemeral-storage": "900Ti"}, "Disk limit", "is not from"),
        ({"requests__others": "gpu=1"}, "Extended resources", "nvidia.com/gpu"),
        ({"command": "echo 'open"}, "Command", "quotation"),
        ({"lifetime": "soon"}, "Lifetime", "duration"),
        ({"labels": "a=1\na=2"}, "Labels", "twice"),
        ({"probes": "readiness: ["}, "Probes", "YAML:"),
        ({"network__deny": "example.org"}, "Deny", "only the allow list"),
        (
            rows(
                "affinity",
                "kind labelSelector topologyKey namespaces weight",
                ("podAffinity", "a in", "", "", ""),
            ),
            "Affinity",
            "Row 1, Labels",
        ),
        (
            rows("tolerations", "key operator value effect tolerationSeconds", ("a", "", "", "", "5")),
            "Tolerations",
            "NoExecute",
        ),
    ],
)
def test_an_error_stands_by_its_field_and_keeps_what_was_typed(browser, blank, typed, label, said):
    answer = browser.post(NEW, sent := blank | {"workdir": "/kept"} | typed)
    assert answer.status_code == 422
    ((found, text),) = errors_of(answer.text).items()
    assert found == label
    assert said in text
    kept = {name: it if isinstance(sent[name], str) else [it] for name, it in fields_of(answer.text).items()}
    assert kept | {"csrfmiddlewaretoken": ""} == sent | {"csrfmiddlewaretoken": ""}
    assert not parsed(answer.text).select("details:not([open]) .error")


def test_the_preview_names_victims_and_the_quota_and_changes_nothing(browser, blank, running):
    fake_node("n1", cpu=1)
    victim = running("batch", cpu=1)
    text = parsed(browser.post(f"{NEW}preview/", blank | {"priority_class": "high"}).text).text
    assert "Preempts 1 sandbox on n1" in text
    assert "batch" in text
    set_quota(cpu=1)
    text = parsed(browser.post(f"{NEW}preview/", blank | {"priority_class": "high"}).text).text
    assert "allows cpu of 1" in text
    assert "Preempts" not in text
    assert (fresh(victim).state, Sandbox.objects.count()) == ("Running", 1)


def test_a_taint_that_evicts_is_saved_only_once_each_victim_was_shown(browser, running):
    node = fake_node("n1")
    running("first")
    running("patient", tolerations=[{"key": "gone", "effect": "NoExecute", "tolerationSeconds": 90}])
    running("immune", tolerations=[{"operator": "Exists"}])
    typed = rows("taints", "key value effect", ("gone", "", "NoExecute"))
    page = browser.post("/nodes/n1/taints/", typed, **DIALOG).text
    assert [
        [cell.contents[0].strip() for cell in row.select("th, td")[:2]]
        for row in parsed(page).select("tbody tr")
    ] == [
        ["first", "At once"],
        ["patient", "In 1m30s"],
    ]
    running("latecomer")
    page = browser.post("/nodes/n1/taints/", fields_of(page), **DIALOG).text
    assert "latecomer" in page
    assert not node.taints.exists()
    assert browser.post("/nodes/n1/taints/", fields_of(page), **DIALOG).status_code == 204
    assert str(node.taints.get()) == "gone:NoExecute"


def test_editing_labels_keeps_what_another_changed_meanwhile(browser):
    node = fake_node("n1", labels={"old": "1"})
    fields = fields_of(browser.get("/nodes/n1/labels/").text)
    change_node(node, labels={"theirs": "1"})
    browser.post("/nodes/n1/labels/", fields | {"labels": fields["labels"].replace("old=1", "ours=1")})
    node.refresh_from_db()
    assert node.labels.keys() & {"old", "ours", "theirs"} == {"ours", "theirs"}


def test_a_bulk_action_does_what_it_can_and_names_the_rest(browser, running):
    fake_node("n1")
    ids = [running("runs").pk, submit("waits", cpu=50).pk]
    page = browser.post("/sandboxes/bulk-pause/", {"id": ids}, **DIALOG).text
    assert fields_of(page)["id"] == ids[1]
    assert "waits is Pending, not Running" in page
    assert Sandbox.objects.get(name="runs").state == "Pausing"


def test_an_edit_that_changes_nothing_changes_nothing(browser, api, schedule):
    furnish_cluster()
    tenant = Tenant("red", schedule)
    Profile.objects.filter(name="own").update(spec=api.get("/api/v1/profiles/binpack/").json()["spec"])
    lists = "profiles priority-classes disruption-budgets volumes autoscalers templates projects/red/quota"

    def everything():
        stored = [api.get(f"/api/v1/{it}/").json() for it in lists.split()]
        return stored, api.get("/api/v1/deployments/red-web/revisions/?project=red").json()

    before = everything()
    for route in every_route():
        is_form = route.shape.endswith(("/edit/", "/quota/")) and "/folder/" not in route.shape
        if is_form and not route.shape.startswith(("/api/", "/admin/")):
            answer = browser.post(path := tenant.path(route), fields_of(browser.get(path).text))
            assert answer.status_code == 302, (path, errors_of(answer.text))
    assert everything() == before


def test_whatever_destroys_names_it_first_and_a_get_does_nothing(browser, schedule):
    furnish_cluster()
    tenant = Tenant("red", schedule)
    audited = AuditEntry.objects.count()
    deletions = [
        it
        for it in every_route()
        if it.shape.endswith("/delete/") and not it.shape.startswith(("/admin/", "/api/"))
    ]
    assert len(deletions) > 12
    for route in deletions:
        dialog = parsed(browser.get(tenant.path(route), {"path": "red.txt"}, **DIALOG).text)
        assert any(name in dialog.h2.text for name in ("red", "n1", "own", "high")), route
        assert dialog.select_one("footer .danger")
    assert AuditEntry.objects.count() == audited


def test_files_are_checked_and_applied(browser):
    def send(**more):
        with (EXAMPLES / "rollout.yaml").open("rb") as file:
            return browser.post("/apply/", {"chosen": file, **more}).text

    def result(page):
        return parsed(page).select_one("#applied .badge").text

    checked = send(dry_run="")
    assert [result(it) for it in (checked, browser.post("/apply/", fields_of(checked)).text, send())] == [
        "New",
        "New",
        "Unchanged",
    ]
    assert "YAML:1" in errors_of(browser.post("/apply/", {"manifest": "kind: Nonsense"}).text)["Manifest"]


def test_lists_filter_sort_and_page_by_their_url(browser):
    for number in range(60):
        submit(f"s{number:02}", labels={"odd": str(number % 2)})

    def names(query):
        return [it.text for it in parsed(browser.get(f"/sandboxes/?{query}").text).select("tbody th a")]

    assert names("")[:2] == ["s59", "s58"]
    assert names("sort=name&page=2") == [f"s{it}" for it in range(50, 60)]
    assert names("q=S1&selector=odd%3D1&sort=-name") == ["s19", "s17", "s15", "s13", "s11"]
    assert names("state=Running") == []
    assert (
        "Label selector"
        in parsed(browser.get("/sandboxes/?selector=a+in").text).select_one("[role=alert]").text
    )


@pytest.mark.parametrize(
    "junk",
    ["%22%27%3C", *(pytest.param(it, marks=pytest.mark.long) for it in ("%00", "-1", "9" * 30, "a" * 5000))],
)
def test_no_page_breaks_on_its_query(browser, schedule, junk):
    furnish_cluster()
    tenant = Tenant("red", schedule)
    names = "q selector project state sort page node owner group colour measure type version source like"
    for path in [*map(tenant.path, pages()), NEW, "/volumes/new/", "/what-if/"]:
        for chosen in (names.split(), ["group", "page"]):
            assert browser.get(f"{path}?{'&'.join(f'{it}={junk}' for it in chosen)}").status_code == 200, path
