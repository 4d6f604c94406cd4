"""Services."""

from typing import Any

from django.urls import path
from django.utils.translation import gettext_lazy as _

from apps.accounts.models import Role
from apps.console.base import Context, Deletion, Editor, Page
from apps.console.forms.base import Form, project_field
from apps.console.forms.fields import Choice, Number, Pairs, Switch, Text
from apps.console.forms.rows import Rows
from apps.console.listing import ListPage
from apps.services import endpoints
from apps.services.models import Service
from cubespec.peers import DOMAIN

SHOWN_SANDBOXES = 50


class Services(ListPage):
    template, section, kinds = "console/services.html", "services", ("service",)

    def context(self) -> Context:
        return super().context() | {"page": self.sliced(self.searched(Service))}


class ServicePage(Page):
    model, template, section, kinds = Service, "console/service.html", "services", ("service", "sandbox")

    def context(self) -> Context:
        sandboxes = endpoints.selected(self.row).select_related("node").order_by("name")
        return {"service": self.row, "domain": DOMAIN, "sandboxes": sandboxes[:SHOWN_SANDBOXES]}


class Ports(Rows):
    columns = {
        "port": Number(_("Port"), required=True),
        "targetPort": Text(_("In the sandbox")),
        "protocol": Choice(_("Protocol"), choices=[("TCP", "TCP"), ("UDP", "UDP")]),
        "name": Text(_("Name")),
    }


class ServiceForm(Form):
    name = Text(_("Name"), _("The project's sandboxes reach it by this name."), required=True)
    project = project_field()
    selector = Pairs(_("Sandboxes with"), example="app=cache")
    ports = Ports(_("Ports"))
    headless = Switch(_("Headless: its name gives the address of each sandbox"))
    session_affinity = Switch(_("Each caller keeps to one sandbox"))
    publish_not_ready = Switch(_("Sandboxes count before they are ready"))
    labels = Pairs(_("Labels"), example="app=web")

    def nested(self, values: Any) -> dict[str, Any]:
        return super().nested(values) | {"annotations": self.initial.get("annotations", {})}


class EditService(Editor):
    model, form_class, section, role = Service, ServiceForm, "services", Role.MEMBER
    title, new_title = _("Service %(name)s"), _("New service")

    def initial(self) -> Context:
        return super().initial() | {"annotations": self.row.annotations if self.kwargs else {}}


class DeleteService(Deletion):
    model, section, role, leads_to = Service, "services", Role.MEMBER, "services"
    title, intro = _("Delete the service %(name)s?"), _("Its sandboxes keep running, and lose this name.")


urls = [
    path("services/", Services.as_view(), name="services"),
    path("services/<int:pk>/", ServicePage.as_view(), name="service"),
    *EditService.urls("services", "service", DeleteService),
]
