"""One object of each kind that can be changed, for the tests that run on every kind."""

from dataclasses import dataclass, field

from django.contrib.auth.models import User

from apps.kinds.binding import binding_for
from cubespec.kinds import all_kinds, by_collection
from tests.support.fakes import fake_node


@dataclass(frozen=True)
class Sample:
    new: dict | None  # The body that makes it.
    method: str
    changes: tuple[dict, dict]  # Two bodies, which change the same setting.
    forms: tuple[str, ...] = ()  # The console's, apart from the one that deletes it.
    faulty: dict = field(default_factory=dict)  # For each field of its admin form, what the API refuses.


def _replacing(new, name, *values, **more):
    return Sample(new, "put", tuple(new | {name: it} for it in values), **more)


LABELS = ({"labels": {"by": "first"}}, {"labels": {"by": "second"}})
BAD_NAME = {"name": "T 1"}
SAMPLES = {
    "projects": _replacing(
        {}, "idle_after", 60, 120, forms=("/projects/x/defaults/",), faulty=BAD_NAME | {"idle_after": 0.5}
    ),
    "sandboxes": Sample({}, "patch", LABELS, ("/sandboxes/{pk}/network/", "/sandboxes/{pk}/extend/")),
    "volumes": Sample(
        {"size": "1Gi"}, "patch", LABELS, ("/volumes/{pk}/edit/",), BAD_NAME | {"labels": "[]", "size": 1}
    ),
    "nodes": Sample(
        None,
        "patch",
        ({"cordoned": True}, {"cordoned": False}),
        ("/nodes/x/taints/", "/nodes/x/cap/"),
        {"labels": "[]"},
    ),
    "deployments": Sample(
        {"sandbox": {}},
        "patch",
        ({"replicas": 5}, {"replicas": 6}),
        ("/deployments/default/x/edit/", "/deployments/default/x/scale/"),
        BAD_NAME | {"labels": "[]", "replicas": 10**6},
    ),
    "autoscalers": _replacing(
        {"deployment": "web", "max_replicas": 2},
        "max_replicas",
        3,
        4,
        forms=("/autoscalers/{pk}/edit/",),
        faulty=BAD_NAME | {"min_replicas": 0},
    ),
    "disruption-budgets": _replacing(
        {"selector": {}, "min_available": 1},
        "min_available",
        2,
        3,
        forms=("/budgets/{pk}/edit/",),
        faulty=BAD_NAME | {"selector": "[]"},
    ),
    "priority-classes": _replacing(
        {"value": 1},
        "value",
        2,
        3,
        forms=("/priority-classes/{pk}/edit/",),
        faulty=BAD_NAME | {"value": 2 * 10**9},
    ),
    "profiles": _replacing(
        {"spec": {}},
        "spec",
        {"description": "a"},
        {"description": "b"},
        forms=("/profiles/{pk}/edit/",),
        faulty=BAD_NAME | {"spec": "[]"},
    ),
    "templates": _replacing(
        {},
        "description",
        "a",
        "b",
        forms=("/templates/{pk}/edit/", "/templates/{pk}/pool/"),
        faulty=BAD_NAME | {"recipe": "[]", "requests": "[]"},
    ),
    **{
        collection: _replacing(
            {"values": {"a": "0"}},
            "labels",
            *(it["labels"] for it in LABELS),
            forms=(f"/{collection}/{{pk}}/edit/",),
            faulty=BAD_NAME | {"labels": "[]"},
        )
        for collection in ("secrets", "config-maps")
    },
    "services": _replacing(
        {"ports": [{"port": 80}]},
        "selector",
        {"app": "a"},
        {"app": "b"},
        forms=("/services/{pk}/edit/",),
        faulty=BAD_NAME | {"ports": '[{"port": 0}]'},
    ),
    "stateful-sets": Sample(
        {"sandbox": {}},
        "patch",
        ({"replicas": 5}, {"replicas": 6}),
        ("/stateful-sets/{pk}/edit/", "/stateful-sets/{pk}/scale/"),
        BAD_NAME | {"labels": "[]", "replicas": 10**6},
    ),
    "jobs": Sample(
        {"sandbox": {"command": ["work"]}},
        "patch",
        ({"parallelism": 5}, {"parallelism": 6}),
        ("/jobs/{pk}/scale/",),
        BAD_NAME | {"labels": "[]", "parallelism": 10**6, "sandbox": "[]"},
    ),
    "cron-jobs": _replacing(
        {"schedule": "@daily", "job": {"sandbox": {"command": ["work"]}}},
        "schedule",
        "@hourly",
        "@weekly",
        forms=("/cron-jobs/{pk}/edit/",),
        faulty=BAD_NAME | {"schedule": "61 * * * *", "time_zone": "Mars"},
    ),
    "shares": _replacing({}, "cpu", "1", "2", forms=("/shares/{pk}/edit/",), faulty=BAD_NAME | {"weight": 0}),
    "resource-quotas": _replacing({}, "cpu", "1", "2", faulty=BAD_NAME | {"priority_classes": "{}"}),
    "webhooks": _replacing(
        {"url": "https://example.invalid/", "events": ["job.failed"]},
        "url",
        "https://a.invalid/",
        "https://b.invalid/",
        forms=("/webhooks/{pk}/edit/",),
        faulty=BAD_NAME | {"url": "ftp://a", "events": '["none"]'},
    ),
    "members": Sample(
        {"user": "x"}, "patch", ({"role": "admin"}, {"role": "viewer"}), ("/members/{pk}/edit/",)
    ),
}
# A kind that has settings and no sample fails every test that uses this.
CHANGEABLE = [
    it.collection
    for it in all_kinds()
    if it.collection == "members" or (it.settings and it.key != "registry")
]


class Made:
    """The sample of a kind, named `x`, in a cluster."""

    def __init__(self, api, collection):
        self.api, self.kind, self.sample = api, by_collection()[collection], SAMPLES[collection]
        self.binding, made = binding_for(self.kind), {"name": "x"}
        if self.sample.new is None:
            fake_node("x")
        else:
            User.objects.create(username="x")
            answer = api.post(f"/api/v1/{collection}/", self.sample.new | (made if self.kind.request else {}))
            assert answer.status_code == 201, answer.text
            made = answer.json()
        self.url = f"/api/v1/{collection}/{made[self.kind.key]}/"
        self.row = self.binding.model.objects.get(**{self.kind.key: made[self.kind.key]})
        self.admin_url = f"/admin/{self.row._meta.app_label}/{self.row._meta.model_name}/"

    def change(self, which, **headers):
        return getattr(self.api, self.sample.method)(self.url, self.sample.changes[which], headers=headers)

    def settings(self):
        return self.binding.settings(self.binding.model.objects.get(pk=self.row.pk))
