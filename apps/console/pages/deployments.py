"""Deployments, their rollouts and their autoscalers."""

from typing import Any

from django.http import HttpResponse
from django.urls import path, reverse
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from apps.accounts.models import Role
from apps.common.errors import Invalid
from apps.console import bars
from apps.console.base import Context, Deletion, Editor, FormView, Page
from apps.console.forms.base import Form, project_field
from apps.console.forms.fields import Choice, Duration, Number, Share, Text
from apps.console.forms.replicas import REPLICA_BASICS, REPLICA_SECTIONS, ReplicasForm
from apps.console.listing import ListPage
from apps.console.pages.apply import EditManifest
from apps.console.pages.sandbox_actions import OpenPort, RenewLinks
from apps.deployments.actions import requests
from apps.deployments.models import Autoscaler, Deployment
from apps.deployments.serializers import DeploymentSerializer
from cubespec import export
from cubespec.deployments import DeploymentChange, NewDeployment, Undo
from cubespec.labels import TEMPLATE_HASH

SHOWN_REPLICAS = 50


def _url(deployment: Deployment) -> str:
    return reverse("deployment", args=[deployment.project.name, deployment.name])


class Deployments(ListPage):
    template, section, kinds = "console/deployments.html", "deployments", ("deployment", "autoscaler")

    def context(self) -> Context:
        rows = self.searched(Deployment)
        return super().context() | {
            "page": self.sliced(rows),
            "autoscalers": self.in_project(self.visible(Autoscaler))[: self.size],
        }


class DeploymentPage(Page):
    model, template, section = Deployment, "console/deployment.html", "deployments"
    kinds = ("deployment", "autoscaler", "sandbox")

    def context(self) -> Context:
        deployment: Deployment = self.row
        revisions = list(deployment.revisions.reverse())
        numbers = {it.hash: it.number for it in revisions}
        replicas = list(deployment.sandboxes.select_related("node").reverse()[:SHOWN_REPLICAS])
        outdated = deployment.current_replicas - deployment.updated_replicas
        parts = [
            (deployment.updated_replicas, "accent", _("Up to date")),
            (max(0, outdated), "leaving", _("Outdated")),
        ]
        segments = [bars.Segment(f"rollout-{look}", count, look, str(label)) for count, look, label in parts]
        return {
            "deployment": deployment,
            "may_change": deployment.project_id in self.actor.writable,
            "rollout": bars.stacked(segments, max(deployment.replicas, deployment.current_replicas)),
            "parts": parts,
            "replicas": [(it, numbers.get(it.labels.get(TEMPLATE_HASH))) for it in replicas],
            "revisions": revisions,
            "events": deployment.events.order_by("-id")[:15],
            "autoscalers": self.visible(Autoscaler).filter(
                project=deployment.project, deployment=deployment.name
            ),
        }


class DeploymentForm(ReplicasForm):
    request_model = NewDeployment
    strategy = Choice(_("Rollout"), choices=[("", _("A few at a time")), ("Recreate", _("All at once"))])
    max_surge = Share(_("Most above the count"), example="25%")
    max_unavailable = Share(_("Most unavailable"), example="25%")
    min_ready_seconds = Duration(_("Ready for at least"), example="0s")
    progress_deadline_seconds = Duration(_("Stalled after"), example="10m")

    sections = {
        "": REPLICA_BASICS,
        _("Rollout"): "strategy max_surge max_unavailable min_ready_seconds progress_deadline_seconds",
        **REPLICA_SECTIONS,
    }


class CreateDeployment(FormView):
    form_class, section = DeploymentForm, "deployments"
    title, button, done = _("New deployment"), _("Create"), _("The deployment is rolling out.")

    def perform(self, form: Form) -> HttpResponse:
        return self.finish(_url(requests.create_deployment(self.actor, form.as_request(NewDeployment))))


class DeploymentAction(FormView):
    model, section, role = Deployment, "deployments", Role.MEMBER


class ScaleForm(Form):
    replicas = Number(_("Replicas"), required=True)


class Scale(DeploymentAction):
    form_class, title = ScaleForm, _("Scale %(name)s")

    def initial(self) -> Context:
        return {"replicas": self.row.replicas}

    def perform(self, form: Form) -> None:
        """An autoscaler rests while the count is 0, so that one change lasts, and so does the one back."""
        scaler = self.visible(Autoscaler).filter(project=self.row.project, deployment=self.row.name).first()
        if scaler and self.row.replicas and form.cleaned_data["replicas"]:
            problem = gettext("The autoscaler %(name)s would undo this. Change its bounds, or delete it.")
            raise Invalid({"replicas": problem % {"name": scaler.name}})
        requests.change_deployment(self.actor, self.row, form.as_request(DeploymentChange))


class Hold(DeploymentAction):
    title, done = _("Pause the rollout of %(name)s"), _("The rollout of %(name)s is paused.")

    def perform(self, form: Form) -> None:
        requests.change_deployment(self.actor, self.row, DeploymentChange(paused=True))


class Continue(DeploymentAction):
    title, done = _("Resume the rollout of %(name)s"), _("%(name)s is rolling out.")

    def perform(self, form: Form) -> None:
        requests.change_deployment(self.actor, self.row, DeploymentChange(paused=False))


class Restart(DeploymentAction):
    title, button, done = _("Restart %(name)s?"), _("Restart"), Continue.done
    intro, is_destructive = _("Every replica is replaced, as in a rollout."), True

    def perform(self, form: Form) -> None:
        requests.restart_deployment(self.actor, self.row)


class UndoForm(Form):
    revision = Number(_("Revision"), _("Blank for the one before."))


class RollBack(DeploymentAction):
    form_class, title, button, done = UndoForm, _("Roll %(name)s back?"), _("Roll back"), Continue.done
    intro, is_destructive = Restart.intro, True

    def initial(self) -> Context:
        return self.request.GET.dict()

    def perform(self, form: Form) -> None:
        if (revision := form.as_request(Undo).revision) == self.row.revision:
            raise Invalid({"revision": gettext("That is the present revision.")})
        requests.undo_rollout(self.actor, self.row, revision)


class Port(OpenPort):
    model, section = Deployment, "deployments"


class Links(DeploymentAction, RenewLinks):
    pass


class Edit(EditManifest):
    model, section = Deployment, "deployments"

    def manifest(self) -> dict[str, Any]:
        return export.without_status("deployments", dict(DeploymentSerializer(self.row).data))

    def page_url(self) -> str:
        return _url(self.row)


class Delete(DeploymentAction, Deletion):
    title, intro = _("Delete the deployment %(name)s?"), _("All of its replicas are deleted too.")
    leads_to = "deployments"


class AutoscalerForm(Form):
    name = Text(_("Name"), required=True)
    project = project_field()
    deployment = Text(_("Deployment"), required=True)
    min_replicas = Number(_("Fewest replicas"), initial=1)
    max_replicas = Number(_("Most replicas"), required=True)
    target_utilization = Number(_("Target, in percent of the CPU request"), example="80")
    target_millicores = Number(_("Or in millicores"))
    scale_up_window = Duration(_("Wait before scaling up"), example="0s")
    scale_down_window = Duration(_("Wait before scaling down"), example="5m")


class EditAutoscaler(Editor):
    model, form_class, section, role = Autoscaler, AutoscalerForm, "deployments", Role.MEMBER
    title, new_title = _("Autoscaler %(name)s"), _("New autoscaler")


class DeleteAutoscaler(Deletion):
    model, section, role = Autoscaler, "deployments", Role.MEMBER
    title, intro = _("Delete the autoscaler %(name)s?"), _("Its deployment keeps the replicas that it has.")


ONE = "deployments/<str:project__name>/<str:name>/"
ACTIONS: dict[str, type[FormView]] = {
    "scale": Scale,
    "pause": Hold,
    "resume": Continue,
    "restart": Restart,
    "undo": RollBack,
    "port": Port,
    "renew-links": Links,
    "edit": Edit,
    "delete": Delete,
}
urls = [
    path("deployments/", Deployments.as_view(), name="deployments"),
    path("deployments/new/", CreateDeployment.as_view(), name="deployment-new"),
    path(ONE, DeploymentPage.as_view(), name="deployment"),
    *(path(f"{ONE}{verb}/", view.as_view(), name=f"deployment-{verb}") for verb, view in ACTIONS.items()),
    *EditAutoscaler.urls("autoscalers", "autoscaler", DeleteAutoscaler),
]
