"""The list of sandboxes, and what is done to many at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

from django.db.models import Count, F, Q
from django.http import HttpRequest, HttpResponse
from django.urls import path
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext
from django_stubs_ext import StrOrPromise

from apps.accounts.actors import Actor
from apps.common.errors import Refusal
from apps.console.base import Context, FormView
from apps.console.display_names import LIVING_STATES
from apps.console.forms.base import Form
from apps.console.listing import ListPage
from apps.sandboxes.actions import pausing, requests
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import State

# The key in the URL, the heading, and the column.
SORTS = {
    "name": (_("Name"), "name"),
    "state": (_("State"), "state"),
    "node": (_("Node"), "node__name"),
    "cpu": ("CPU", "cpu_request"),
    "memory": (_("Memory"), "memory_request"),
    "priority": (_("Priority"), "priority"),
    "created": (_("Created"), "created_at"),
    "expires": (_("Expires"), "expires_at"),
}
NEWEST_FIRST = "-created"
EXACT_FILTERS = {"node": "node__name", "template": "template__name", "owner": "owner"}
MOST_AT_ONCE = 200


class SandboxList(ListPage):
    template, section, kinds = "console/sandboxes.html", "sandboxes", ("sandbox",)

    def context(self) -> Context:
        own = self.in_project(self.visible(Sandbox))
        counts = dict(
            own.filter(state__in=LIVING_STATES).order_by().values_list("state").annotate(Count("state"))
        )
        state = self.asked("state")
        rows = self.selected(own.filter(state=state) if state else own.exclude(state=State.DELETED))
        exact = {name: self.asked(name) for name in EXACT_FILTERS if self.asked(name)}
        rows = rows.filter(**{EXACT_FILTERS[name]: value for name, value in exact.items()})
        if text := self.asked("q"):
            rows = rows.filter(Q(name__icontains=text) | Q(pk=text))
        sort = self.asked("sort") if self.asked("sort").removeprefix("-") in SORTS else NEWEST_FIRST
        key, falling = sort.removeprefix("-"), sort.startswith("-")
        column, nulls = F(SORTS[key][1]), {"nulls_last": True} if key in ("node", "expires") else {}
        order = (column.desc(**nulls), "-pk") if falling else (column.asc(**nulls), "pk")
        page = self.sliced_by_id(rows.order_by(*order), "project", "template", "node")
        return super().context() | {
            "page": page,
            "sandboxes": page.rows,
            "states": [(it, counts.get(it, 0)) for it in LIVING_STATES if it in counts or it == state],
            "total": sum(counts.values()),
            "exact": exact,
            "headings": [
                {
                    "label": label,
                    "key": it,
                    "next": f"-{it}" if sort == it else it,
                    "order": ("descending" if falling else "ascending") if it == key else "",
                }
                for it, (label, _column) in SORTS.items()
            ],
        }


class Verb(NamedTuple):
    act: Callable[[Actor, Sandbox], object]
    title: StrOrPromise
    intro: StrOrPromise
    button: StrOrPromise


VERBS = {
    "pause": Verb(
        pausing.pause_sandbox,
        _("Pause these sandboxes?"),
        _("Their memory and disks are saved, and their room is freed."),
        _("Pause"),
    ),
    "resume": Verb(
        pausing.resume_sandbox, _("Resume these sandboxes?"), _("They join the queue."), _("Resume")
    ),
    "delete": Verb(
        requests.delete_sandbox,
        _("Delete these sandboxes?"),
        _("Their memory, disks and logs are lost. Volumes and snapshots stay."),
        _("Delete"),
    ),
}


class Bulk(FormView):
    """Each is done by itself, and those that are refused are shown again, with the reasons."""

    template, section = "console/sandboxes_bulk.html", "sandboxes"
    verb = ""

    def _chosen(self) -> list[Sandbox]:
        ids = (self.request.POST or self.request.GET).getlist("id")[:MOST_AT_ONCE]
        return list(
            self.visible(Sandbox)
            .filter(pk__in=[it for it in ids if it.isalnum()])
            .exclude(state=State.DELETED)
        )

    def _ask(self, sandboxes: list[Sandbox], problems: dict[str, str]) -> HttpResponse:
        texts = VERBS[self.verb]._asdict()
        return self.show(
            self.make_form(),
            **texts,
            sandboxes=sandboxes,
            problems=problems,
            is_destructive=self.verb == "delete",
        )

    def get(self, request: HttpRequest, **_: Any) -> HttpResponse:
        return self._ask(self._chosen(), {})

    def perform(self, form: Form) -> HttpResponse:
        sandboxes, problems = self._chosen(), {}
        for sandbox in sandboxes:
            try:
                VERBS[self.verb].act(self.actor, sandbox)
            except Refusal as refusal:
                problems[sandbox.pk] = refusal.message
        if problems:
            response = self._ask([it for it in sandboxes if it.pk in problems], problems)
            response.status_code = 409
            return response
        count = len(sandboxes)
        return self.finish(
            message=ngettext("Done for %(count)d sandbox.", "Done for %(count)d sandboxes.", count)
            % {"count": count}
        )


urls = [
    path("sandboxes/", SandboxList.as_view(), name="sandboxes"),
    *(path(f"sandboxes/bulk-{verb}/", Bulk.as_view(verb=verb), name=f"sandboxes-{verb}") for verb in VERBS),
]
