"""A node's page, and what an operator does to a node."""

from typing import Any

from django import forms
from django.db.models import Count, Sum
from django.http import HttpResponse
from django.urls import path
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from apps.accounts.secrets import digest
from apps.console.base import Context, Deletion, FormView, Page
from apps.console.forms import rows
from apps.console.forms.base import Form
from apps.console.forms.fields import Pairs, Switch, Text
from apps.console.forms.labels import LabelsForm, clashes, label_changes
from apps.console.tags import as_json
from apps.kinds.writing import unchanged_since
from apps.nodes import actions, certificates, health, joining
from apps.nodes.models import Node
from apps.nodes.serializers import template_keys_for, visible_snapshots
from apps.sandboxes.models import Event, Sandbox
from apps.sandboxes.states import HOLDING_ROOM
from apps.scheduling import what_if
from apps.scheduling.actions.drains import drain_obstacles
from cubespec.placement import Taint
from cubespec.requests import NodeChange
from cubespec.resources import CPU, DISK, MEMORY, PODS, format_resources

SHOWN_SANDBOXES = 50


class NodePage(Page):
    model, template, section = Node, "console/node.html", "map"
    kinds = ("sandbox", "node", "heartbeat")

    def context(self) -> Context:
        node: Node = self.row
        held = node.sandboxes.filter(state__in=HOLDING_ROOM)
        requested = held.aggregate(
            cpu=Sum("cpu_request", default=0), memory=Sum("memory_request", default=0), pods=Count("*")
        )
        samples = list(node.samples.values_list("at", "cpu", "memory", "disk"))
        times = [int(it[0].timestamp()) for it in samples]
        own = self.visible(Sandbox).filter(node=node, state__in=HOLDING_ROOM).select_related("template")
        return {
            "node": node,
            "taints": node.taints.all(),
            "capacity": [
                {
                    "resource": it,
                    "whole": node.allocatable.get(it),
                    "requested": requested.get(it),
                    "used": node.usage.get(it),
                }
                for it in (CPU, MEMORY, DISK, PODS)
            ],
            "extended": {
                name: count
                for name, count in node.allocatable.items()
                if name not in (CPU, MEMORY, DISK, PODS)
            },
            "charts": [
                (it, as_json([times, [sample[column] for sample in samples]]))
                for column, it in enumerate((CPU, MEMORY, DISK), 1)
            ],
            "templates": visible_snapshots(node, template_keys_for(self.actor)),
            "sandboxes": own.order_by("-priority", "name")[:SHOWN_SANDBOXES],
            "held": requested[PODS],
            "obstacles": drain_obstacles(self.visible(Event)).filter(sandbox__node=node)[:SHOWN_SANDBOXES],
        }


class NodeForm(FormView):
    model, section, for_operators = Node, "map", True


class Relabel(NodeForm):
    form_class, title = LabelsForm, _("Labels of %(name)s")

    def initial(self) -> Context:
        return LabelsForm.of(self.row.labels)

    def expected_version(self, form: Form) -> int | None:
        return self.opened_version if clashes(form, self.row.labels) else None

    def perform(self, form: Form) -> None:
        actions.change_node(self.actor, self.row, NodeChange(labels=label_changes(form)))


class TaintsForm(Form):
    taints = rows.Taints(
        _("Taints"),
        _(
            "NoSchedule keeps new sandboxes away. NoExecute also evicts those that are there. "
            "Both spare those that tolerate it."
        ),
    )
    acknowledged = Text(widget=forms.HiddenInput)


class Retaint(NodeForm):
    """Nobody is evicted whom the operator has not been shown. The taints of its health stay."""

    form_class, title = TaintsForm, _("Taints of %(name)s")
    locks_by_itself = True

    def _present(self) -> list[Taint]:
        return [Taint(**it) for it in self.row.taints.values("key", "value", "effect")]

    def initial(self) -> Context:
        return TaintsForm.showing(
            {"taints": [it.model_dump() for it in self._present() if it.key not in health.OWN_TAINTS]}
        )

    def perform(self, form: Form) -> HttpResponse | None:
        acknowledged = form.cleaned_data.pop("acknowledged")
        wanted = form.as_request(NodeChange).taints or ()
        evictions = what_if.if_tainted(self.actor, self.row.name, wanted).evictions
        if evictions and acknowledged != (
            seen := digest(repr([(it.sandbox.id, it.taint) for it in evictions]))
        ):
            form.data = form.data.copy()  # type: ignore[attr-defined]
            form.data["acknowledged"] = seen
            return self.show(
                form,
                "console/node_taints.html",
                evictions=evictions,
                button=gettext("Evict them and save"),
                is_destructive=True,
            )
        typed = {(it.key, it.effect) for it in wanted}
        own = [
            it for it in self._present() if it.key in health.OWN_TAINTS and (it.key, it.effect) not in typed
        ]
        with unchanged_since(self.actor, self.row, self.opened_version):
            actions.change_node(self.actor, self.row, form.as_request(NodeChange, taints=[*wanted, *own]))
        return None


class CapForm(Form):
    allocatable_cap = Pairs(
        _("At most"), _("Lowers what the node offers, or adds extended resources."), example="memory=8Gi"
    )


class Cap(NodeForm):
    form_class, title = CapForm, _("What %(name)s offers")

    def initial(self) -> Context:
        return CapForm.showing({"allocatable_cap": format_resources(self.row.allocatable_cap)})

    def perform(self, form: Form) -> None:
        actions.change_node(
            self.actor,
            self.row,
            form.as_request(NodeChange, allocatable_cap=form.cleaned_data["allocatable_cap"] or {}),
        )


class Cordon(NodeForm):
    title, button, done = _("Cordon %(name)s"), _("Cordon"), _("%(name)s takes no new sandboxes.")

    def perform(self, form: Form) -> None:
        actions.change_node(self.actor, self.row, NodeChange(cordoned=True))


class Uncordon(NodeForm):
    title, button, done = _("Uncordon %(name)s"), _("Uncordon"), _("%(name)s takes sandboxes again.")

    def perform(self, form: Form) -> None:
        actions.change_node(self.actor, self.row, NodeChange(cordoned=False))


class DrainForm(Form):
    force = Switch(_("Also evict those whose volumes keep them on the node"))


class Drain(NodeForm):
    form_class, template, is_destructive = DrainForm, "console/node_drain.html", True
    title, button, done = _("Drain %(name)s?"), _("Drain"), _("Draining %(name)s.")
    intro = _("It is cordoned, and its sandboxes move as their disruption budgets allow.")

    def context(self) -> dict[str, Any]:
        force = "force" in (self.request.POST or self.request.GET)
        return {"moves": what_if.if_drained(self.actor, self.row.name, force=force).moves}

    def perform(self, form: Form) -> None:
        actions.drain_node(self.actor, self.row, force=form.cleaned_data["force"])


class JoinForm(Form):
    name = Text(
        _("Name"), _("Blank for the machine's host name. The name of a known node lets that one join again.")
    )


class Add(FormView):
    form_class, section, for_operators = JoinForm, "map", True
    title, button = _("Add a node"), _("Get the command")

    def perform(self, form: Form) -> HttpResponse:
        return self.show(
            None,
            "console/node_join.html",
            invitation=joining.invite(self.actor, form.as_request(joining.NewJoinToken)),
        )


class CertificateForm(Form):
    force = Switch(_("Do not wait for nodes"), _("Those that do not trust the new one yet must join again."))


class ReplaceCertificate(FormView):
    form_class, section, for_operators = CertificateForm, "map", True
    template, title, button = (
        "console/certificate.html",
        _("Replace the cluster's certificate?"),
        _("Replace"),
    )
    intro = _(
        "Joined nodes take the new one over by themselves. Join tokens that have not been used stop working."
    )

    def context(self) -> Context:
        return {"status": certificates.status()}

    def perform(self, form: Form) -> HttpResponse:
        certificates.replace(self.actor, force=form.cleaned_data["force"])
        if certificates.status().next_fingerprint:
            return self.finish(message=gettext("The new certificate takes over once every node trusts it."))
        return self.finish(message=gettext("The certificate is replaced."))


class Revoke(NodeForm):
    title, button, done = _("Revoke the node %(name)s?"), _("Revoke"), _("Revoked %(name)s.")
    intro, is_destructive = (
        _("It is cut off at once, and the sandboxes that run on it are lost. To keep them, drain it first."),
        True,
    )

    def perform(self, form: Form) -> None:
        actions.revoke_node(self.actor, self.row)


class Forget(NodeForm, Deletion):
    title = _("Delete the node %(name)s?")
    intro = _("Its labels, taints and credentials are forgotten.")
    leads_to = "map"


urls = [
    path("certificate/", ReplaceCertificate.as_view(), name="certificate"),
    path("join/", Add.as_view(), name="node-add"),
    path("nodes/<str:name>/revoke/", Revoke.as_view(), name="node-revoke"),
    path("nodes/<str:name>/", NodePage.as_view(), name="node"),
    path("nodes/<str:name>/labels/", Relabel.as_view(), name="node-labels"),
    path("nodes/<str:name>/taints/", Retaint.as_view(), name="node-taints"),
    path("nodes/<str:name>/cap/", Cap.as_view(), name="node-cap"),
    path("nodes/<str:name>/cordon/", Cordon.as_view(), name="node-cordon"),
    path("nodes/<str:name>/uncordon/", Uncordon.as_view(), name="node-uncordon"),
    path("nodes/<str:name>/drain/", Drain.as_view(), name="node-drain"),
    path("nodes/<str:name>/delete/", Forget.as_view(), name="node-delete"),
]
