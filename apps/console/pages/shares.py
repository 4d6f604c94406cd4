"""Each project's guarantee, use and borrowing, and the emptying of nodes."""

import json
from collections import defaultdict
from typing import Any

from django import forms
from django.http import HttpResponse
from django.urls import path
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from apps.accounts.models import Project
from apps.common.errors import Conflict
from apps.console.base import Context, Deletion, Editor, FormView
from apps.console.forms.base import Form, project_field
from apps.console.forms.fields import Duration, Quantity, Switch
from apps.console.listing import ListPage
from apps.nodes.models import Node
from apps.scheduling import engine
from apps.scheduling.actions.rebalancing import rebalance
from apps.scheduling.engine.shares import RESOURCES, Amounts
from apps.scheduling.models import Share, ShareSample
from apps.scheduling.shares import Standing, standings
from apps.scheduling.view import shared_view
from cubespec.resources import CPU, MEMORY
from cubespec.shares import Rebalance

Sample = tuple[float, Amounts, Amounts]  # A time, what was used, and what was guaranteed.


class Shares(ListPage):
    template, section, kinds = "console/shares.html", "shares", ("share", "sandbox")
    size = 10

    def context(self) -> Context:
        projects = self.visible(Project).filter(name__icontains=self.asked("q")).select_related("share")
        has_shares = Share.objects.exists()
        page = self.sliced(projects if has_shares else [])
        found, history = standings([it.pk for it in page]), self._history(page.rows)
        rows = [self._described(it, found.get(it.pk, Standing()), history[it.pk]) for it in page]
        return super().context() | {"page": page, "rows": rows, "is_overpromised": _is_overpromised()}

    def _history(self, projects: list[Project]) -> dict[int, list[Sample]]:
        history = defaultdict(list)
        columns = ("project", "at", "cpu", "memory", "guaranteed_cpu", "guaranteed_memory")
        for project, at, cpu, memory, *own in ShareSample.objects.filter(project__in=projects).values_list(
            *columns
        ):
            history[project].append((round(at.timestamp()), (cpu, memory), (own[0], own[1])))
        return history

    def _described(self, project: Project, standing: Standing, samples: list[Sample]) -> dict[str, Any]:
        samples = [*samples, (round(timezone.now().timestamp()) + 1, standing.used, standing.share.guarantee)]
        times = [at for at, _used, _own in samples]
        resources = [
            {
                "name": name,
                "guaranteed": standing.share.guarantee[at],
                "used": standing.used[at],
                "borrowed": standing.borrowed[at],
                "series": json.dumps(
                    [
                        times,
                        [used[at] for _at, used, _own in samples],
                        [engine.Share(own).borrowed(used)[at] for _at, used, own in samples],
                        [own[at] or None for _at, _used, own in samples],
                    ]
                ),
            }
            for at, name in enumerate(RESOURCES)
        ]
        return {
            "project": project,
            "share": getattr(project, "share", None),
            "standing": standing,
            "resources": resources,
        }


def _is_overpromised() -> bool:
    promised, room = (
        list(Share.objects.values(*RESOURCES)),
        list(Node.objects.values_list("allocatable", flat=True)),
    )
    return any(
        sum(it[name] or 0 for it in promised) > sum(it.get(name, 0) for it in room) for name in RESOURCES
    )


class ShareForm(Form):
    project = project_field()
    cpu = Quantity(CPU, _("Guaranteed CPU"), _("Of its sandboxes' requests. Blank for none."), example="8")
    memory = Quantity(MEMORY, _("Guaranteed memory"), example="16Gi")
    weight = forms.FloatField(
        label=_("Weight"), help_text=_("Idle room is lent in proportion to this."), initial=1, required=False
    )
    time_slice = Duration(
        _("Time slice"),
        _("After running so long, a sandbox gives way to an equal that waits."),
        example="15m",
    )


class OfAProject(FormView):
    def worded(self, text: Any) -> str:
        return str(text) % {"name": self.row.project if self.kwargs else ""}


class EditShare(OfAProject, Editor):
    model, form_class, section, for_operators = Share, ShareForm, "shares", True
    title, new_title = _("Share of %(name)s"), _("New share")


class DeleteShare(OfAProject, Deletion):
    model, section, for_operators = Share, "shares", True
    title, intro, done = (
        _("Remove the share of %(name)s?"),
        _("Its project can then only borrow."),
        _("The share is removed."),
    )


class RebalanceForm(Form):
    cordon = Switch(_("Keep new sandboxes off the nodes that are emptied"))


class RebalanceNodes(FormView):
    form_class, template, section, for_operators = RebalanceForm, "console/rebalance.html", "map", True
    title, button, done = _("Rebalance"), _("Move them"), _("The sandboxes are being moved.")
    intro = _("A node is emptied only if all that runs on it fits on other nodes that are in use.")
    locks_by_itself = True

    def context(self) -> Context:
        return {"plans": rebalance(self.actor, shared_view, Rebalance(dry_run=True)).nodes}

    def perform(self, form: Form) -> HttpResponse | None:
        if all(it.obstacle for it in rebalance(self.actor, shared_view, form.as_request(Rebalance)).nodes):
            raise Conflict(str(_("No node can be emptied.")))
        return None


urls = [
    path("shares/", Shares.as_view(), name="shares"),
    *EditShare.urls("shares", "share", DeleteShare),
    path("rebalance/", RebalanceNodes.as_view(), name="rebalance"),
]
