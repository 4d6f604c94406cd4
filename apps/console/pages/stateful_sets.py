"""Stateful sets."""

from typing import Any

from django.http import HttpResponse
from django.urls import path, reverse
from django.utils.translation import gettext_lazy as _

from apps.accounts.models import Role
from apps.console.base import Context, Deletion, FormView
from apps.console.forms.base import Form
from apps.console.forms.fields import Choice, Duration, Number, Quantity, Text
from apps.console.forms.replicas import REPLICA_BASICS, REPLICA_SECTIONS, ReplicasForm
from apps.console.forms.rows import Rows
from apps.console.listing import ListPage
from apps.console.pages.apply import EditManifest
from apps.console.pages.deployments import ScaleForm
from apps.deployments.actions import stateful_sets
from apps.deployments.models import StatefulSet
from apps.deployments.serializers import StatefulSetSerializer
from apps.kinds import writing
from apps.kinds.binding import binding_of
from cubespec import export
from cubespec.resources import DISK
from cubespec.stateful_sets import NewStatefulSet, StatefulSetChange

SECTION = "stateful-sets"


class StatefulSets(ListPage):
    template, section, kinds = "console/stateful_sets.html", SECTION, ("statefulset",)

    def context(self) -> Context:
        return super().context() | {"page": self.sliced(self.searched(StatefulSet))}


class Claims(Rows):
    columns = {
        "name": Text(_("Name"), example="data", required=True),
        "size": Quantity(DISK, _("Size"), example="10Gi", required=True),
    }


class StatefulSetForm(ReplicasForm):
    request_model = NewStatefulSet
    service_name = Text(_("Headless service"), _("Through it, each replica is reached as REPLICA.SERVICE."))
    claims = Claims(_("Volumes of each replica"), _("Mount them by these names."))
    pod_management_policy = Choice(
        _("Order"), choices=[("", _("One at a time")), ("Parallel", _("All at once"))]
    )
    strategy = Choice(
        _("Rollout"), choices=[("", _("One at a time")), ("OnDelete", _("When a replica is deleted"))]
    )
    partition = Number(_("Lowest number to replace"), example="0")
    min_ready_seconds = Duration(_("Ready for at least"), example="0s")

    sections = {
        "": f"{REPLICA_BASICS} service_name claims",
        _("Rollout"): "pod_management_policy strategy partition min_ready_seconds",
        **REPLICA_SECTIONS,
    }


class Create(FormView):
    form_class, section = StatefulSetForm, SECTION
    title, button = _("New stateful set"), _("Create")

    def perform(self, form: Form) -> HttpResponse:
        values = binding_of(StatefulSet).requested(self.actor, form.as_request(NewStatefulSet))
        writing.create(self.actor, StatefulSet, values)
        return self.finish(reverse(SECTION))


class Action(FormView):
    model, section, role = StatefulSet, SECTION, Role.MEMBER


class Scale(Action):
    form_class, title = ScaleForm, _("Scale %(name)s")

    def initial(self) -> Context:
        return {"replicas": self.row.replicas}

    def perform(self, form: Form) -> None:
        writing.update(
            self.actor, StatefulSet, self.row.pk, {"replicas": form.as_request(StatefulSetChange).replicas}
        )


class Restart(Action):
    title, button, done = _("Restart %(name)s?"), _("Restart"), _("%(name)s is rolling out.")
    intro, is_destructive = _("Every replica is replaced, as in a rollout."), True

    def perform(self, form: Form) -> None:
        stateful_sets.restart(self.actor, self.row)


class Edit(EditManifest):
    model, section = StatefulSet, SECTION

    def manifest(self) -> dict[str, Any]:
        return export.without_status(SECTION, dict(StatefulSetSerializer(self.row).data))

    def page_url(self) -> str:
        return reverse(SECTION)


class Delete(Action, Deletion):
    title, intro = (
        _("Delete the stateful set %(name)s?"),
        _("Its replicas are deleted too. Their volumes stay."),
    )


ACTIONS: dict[str, type[FormView]] = {"scale": Scale, "restart": Restart, "edit": Edit, "delete": Delete}
urls = [
    path(f"{SECTION}/", StatefulSets.as_view(), name=SECTION),
    path(f"{SECTION}/new/", Create.as_view(), name="stateful-set-new"),
    *(
        path(f"{SECTION}/<int:pk>/{verb}/", it.as_view(), name=f"stateful-set-{verb}")
        for verb, it in ACTIONS.items()
    ),
]
