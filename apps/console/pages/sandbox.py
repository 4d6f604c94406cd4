"""A sandbox's page, tab by tab."""

from datetime import datetime
from typing import Any, ClassVar

from django.http import HttpRequest, HttpResponse
from django.urls import path
from django.utils.translation import gettext_lazy as _

from apps.accounts.models import Role
from apps.console import explanations, policy
from apps.console.base import Context, Page
from apps.deployments.models import OWNER_PREFIX
from apps.jobs.models import Job
from apps.sandboxes.actions.hosts import hosts_of
from apps.sandboxes.models import Sandbox, Snapshot
from apps.sandboxes.serializers import SandboxSerializer
from apps.sandboxes.states import FINISHED, HOLDING_ROOM, State
from apps.scheduling import privacy
from cubespec import export
from cubespec.resources import CPU, DISK, MEMORY


class Tab(Page):
    model, section, kinds = Sandbox, "sandboxes", ("sandbox", "snapshot", "hostlog")
    route: ClassVar[str]

    def context(self) -> Context:
        sandbox: Sandbox = self.row
        may_change = sandbox.project_id in self.actor.writable and sandbox.state != State.DELETED
        waits = sandbox.state == State.PENDING
        tabs = [
            ("sandbox", _("Summary")),
            ("sandbox-why", _("Why waiting") if waits else _("Why here")),
            *([("sandbox-terminal", _("Terminal")), ("sandbox-files", _("Files"))] if may_change else []),
            ("sandbox-logs", _("Logs")),
            ("sandbox-events", _("Timeline")),
            ("sandbox-yaml", "YAML"),
        ]
        return {
            "sandbox": sandbox,
            "tabs": tabs,
            "may_change": may_change,
            "has_ended": sandbox.state in (*FINISHED, State.TERMINATING, State.DELETED),
            "is_placed": sandbox.state in HOLDING_ROOM,
            "deployment": sandbox.owner.removeprefix(OWNER_PREFIX)
            if sandbox.owner.startswith(OWNER_PREFIX)
            else "",
        }


class Summary(Tab):
    template, route = "console/sandbox/summary.html", "sandbox"

    def context(self) -> Context:
        sandbox: Sandbox = self.row
        names = dict.fromkeys((CPU, MEMORY, DISK, *sandbox.requests))
        return super().context() | {
            "sizes": [(it, sandbox.requests.get(it), sandbox.limits.get(it)) for it in names],
            "events": sandbox.events.order_by("-id")[:6],
            "job": self.visible(Job).filter(sandboxes=sandbox).first() if sandbox.policy.is_task else None,
            "snapshots": self.visible(Snapshot).filter(source=sandbox),
            "sources": sandbox.source_uses.order_by("source") if sandbox.takes_values else (),
            "hosts": [it | {"at": datetime.fromisoformat(it["at"])} for it in hosts_of(sandbox)],
            "rules": {name: rule for name, rule in sandbox.placement.items() if name != "host_ports"},
        }


class Why(Tab):
    template, route = "console/sandbox/why.html", "sandbox-why"

    def context(self) -> Context:
        projects = privacy.visible_projects(self.actor)
        decisions = [
            (it, explanations.presented(privacy.redact(it.explanation, projects)))
            for it in self.row.decisions.reverse()
        ]
        return super().context() | {"decisions": decisions}


class Terminal(Tab):
    template, route, role = "console/sandbox/terminal.html", "sandbox-terminal", Role.MEMBER

    def get(self, request: HttpRequest, **_: Any) -> HttpResponse:
        response = super().get(request)
        response[policy.HEADER] = policy.OWN_STYLES
        return response


class Files(Tab):
    template, route, role = "console/sandbox/files.html", "sandbox-files", Role.MEMBER


class Logs(Tab):
    template, route = "console/sandbox/logs.html", "sandbox-logs"

    def context(self) -> Context:
        return super().context() | {
            "source": asked
            if (asked := self.request.GET.get("source")) in ("console", "previous")
            else "main"
        }


class Timeline(Tab):
    template, route = "console/sandbox/events.html", "sandbox-events"

    def context(self) -> Context:
        return super().context() | {"events": self.row.events.order_by("-id")[:200]}


class Manifest(Tab):
    template, route = "console/sandbox/yaml.html", "sandbox-yaml"

    def context(self) -> Context:
        return super().context() | {
            "manifest": export.without_status("sandboxes", dict(SandboxSerializer(self.row).data))
        }


urls = [
    path(f"sandboxes/<slug:pk>/{tail}", tab.as_view(), name=tab.route)
    for tail, tab in {
        "": Summary,
        "why/": Why,
        "terminal/": Terminal,
        "files/": Files,
        "logs/": Logs,
        "events/": Timeline,
        "yaml/": Manifest,
    }.items()
]
