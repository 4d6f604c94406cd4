"""What a member does to one sandbox."""

import math
from functools import partial
from typing import Any

from django.http import HttpResponse
from django.urls import path, reverse
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from apps.accounts.models import Role
from apps.common.errors import Invalid, parse
from apps.console.base import Context, Deletion, FormView
from apps.console.forms.base import Form
from apps.console.forms.fields import Choice, Duration, Number, Switch, Text
from apps.console.forms.labels import LabelsForm, clashes, label_changes
from apps.console.forms.sandbox import NetworkForm
from apps.ports.actions import open_port
from apps.ports.grants import renew_links
from apps.sandboxes import forking
from apps.sandboxes.actions import pausing, requests, snapshots
from apps.sandboxes.for_guests import guest
from apps.sandboxes.models import Sandbox, Snapshot
from apps.sandboxes.states import State
from apps.scheduling.actions.binding import bind_from_outside
from apps.scheduling.requests import Binding
from apps.scheduling.view import shared_view
from cubespec.fields import MAX_SECONDS
from cubespec.requests import Extension, LabelChange, NewSandbox, NewSnapshot
from cubespec.requests import Fork as ForkRequest


class SandboxAction(FormView):
    model, section, role = Sandbox, "sandboxes", Role.MEMBER


class Pause(SandboxAction):
    title, button, done = _("Pause %(name)s"), _("Pause"), _("Pausing %(name)s.")

    def perform(self, form: Form) -> None:
        pausing.pause_sandbox(self.actor, self.row)


class Resume(SandboxAction):
    title, button, done = _("Resume %(name)s"), _("Resume"), _("%(name)s is in the queue.")

    def perform(self, form: Form) -> None:
        pausing.resume_sandbox(self.actor, self.row)


class Boot(SandboxAction):
    title, button, done = _("Boot %(name)s from its disk?"), _("Boot"), Resume.done
    intro, is_destructive = _("Its files stay. Its saved memory, with every process, is lost."), True

    def perform(self, form: Form) -> None:
        pausing.resume_sandbox(self.actor, self.row, from_disk=True)


class LifetimeForm(Form):
    retention = Duration(
        _("Keep it paused for"), _("From now. Then it is deleted."), show_hidden_initial=True
    )
    lifetime = Duration(
        _("Time left"), _("From now, or from its next start. Blank for no end."), show_hidden_initial=True
    )


def _rounded_up(seconds: float | None) -> int | None:
    return None if seconds is None else math.ceil(seconds / 60) * 60


class Extend(SandboxAction):
    """It shows what is left, and changes only what was edited."""

    form_class, title = LifetimeForm, _("Lifetime of %(name)s")

    def initial(self) -> Context:
        end = self.row.expires_at
        kept = max(0, (end - timezone.now()).total_seconds()) if end else None
        return LifetimeForm.showing(
            {"lifetime": _rounded_up(self.row.seconds_left), "retention": _rounded_up(kept)}
        )

    def make_form(self, data: Any = None) -> Form:
        form = super().make_form(data)
        if self.row.state == State.PAUSED and not self.row.is_asleep:
            form.fields["retention"].required = bool(self.row.expires_at)
        else:
            del form.fields["retention"]
        return form

    def perform(self, form: Form) -> HttpResponse | None:
        typed = form.cleaned_data
        if "lifetime" in form.changed_data:
            lifetime = parse(Extension, {"lifetime": typed["lifetime"]}).lifetime
            requests.extend_sandbox(self.actor, self.row, lifetime)
        if "retention" in form.changed_data and typed["retention"] is not None:
            if not 0 < typed["retention"] <= MAX_SECONDS:
                raise Invalid({"retention": gettext("Give more than 0 seconds, and at most ten years.")})
            pausing.set_retention(self.actor, self.row, typed["retention"])
        return None if form.changed_data else self.finish(message=gettext("Nothing has changed."))


class ForkForm(Form):
    count = Number(_("Copies"), initial=1, required=True)
    lifetime = Duration(_("Lifetime"), _("Blank to last as long as this one."))


class Fork(SandboxAction):
    form_class, title, button, done = (
        ForkForm,
        _("Fork %(name)s"),
        _("Fork"),
        _("The copies of %(name)s are in the queue."),
    )
    intro = _("Each copy carries on from this moment, with its memory and disk.")

    def perform(self, form: Form) -> HttpResponse:
        return self.finish_after(
            form,
            partial(forking.fork, self.actor, self.row, form.as_request(ForkRequest)),
            lambda forks: self.finish(
                reverse("sandboxes") if forks[1:] else reverse("sandbox", args=[forks[0].pk])
            ),
        )


class SnapshotForm(Form):
    name = Text(_("Name"), _("Blank to have one made up."))


class TakeSnapshot(SandboxAction):
    form_class, title, button, done = (
        SnapshotForm,
        _("Snapshot of %(name)s"),
        _("Take it"),
        _("The snapshot is saved."),
    )
    intro = _("It stands still for a moment, while its memory and disk are saved.")

    def perform(self, form: Form) -> HttpResponse:
        name = form.as_request(NewSnapshot).name
        return self.finish_after(form, partial(forking.saved_snapshot, self.actor, self.row, name))


class RollbackForm(Form):
    snapshot = Choice(_("Snapshot"), required=True)
    from_disk = Switch(_("Boot from the snapshot's disk, without its memory"))


def _described(snapshot: Snapshot) -> str:
    source = snapshot.source.name if snapshot.source else gettext("a deleted sandbox")
    return f"{snapshot.name} · {source} · {snapshot.created_at:%Y-%m-%d %H:%M} UTC"


class RollBack(SandboxAction):
    title, button, done = _("Roll %(name)s back?"), _("Roll back"), _("Rolling %(name)s back.")
    intro, is_destructive = _("Its present memory and disk are lost, and replaced by the snapshot's."), True

    def make_form(self, data: Any = None) -> Form:
        form = RollbackForm(data, actor=self.actor, initial=self.request.GET.dict())
        alike = self.visible(Snapshot).filter(
            project=self.row.project,
            template_version=self.row.template_version_id,
            state=Snapshot.State.READY,
        )
        fitting = [
            it for it in alike.select_related("source").reverse() if not snapshots.difference(self.row, it)
        ]
        groups = [
            (
                heading,
                [(it.name, _described(it)) for it in fitting if (it.source_id == self.row.pk) == is_own],
            )
            for heading, is_own in ((_("Its own"), True), (_("Of other sandboxes"), False))
        ]
        choices = [("", _("Choose one")), *(it for it in groups if it[1])]
        form.fields["snapshot"].choices = choices  # type: ignore[attr-defined]
        return form

    def perform(self, form: Form) -> None:
        snapshots.roll_back(
            self.actor,
            self.row,
            form.cleaned_data["snapshot"],
            from_disk=bool(form.cleaned_data["from_disk"]),
        )


class Relabel(SandboxAction):
    form_class, title = LabelsForm, _("Labels of %(name)s")

    def initial(self) -> Context:
        return LabelsForm.of(self.row.labels)

    def expected_version(self, form: Form) -> int | None:
        return self.opened_version if clashes(form, self.row.labels) else None

    def perform(self, form: Form) -> None:
        requests.label_sandbox(self.actor, self.row, LabelChange(labels=label_changes(form)))


class Network(SandboxAction):
    form_class, title = NetworkForm, _("Network of %(name)s")

    def initial(self) -> Context:
        return NetworkForm.showing({"network": self.row.network})

    def perform(self, form: Form) -> HttpResponse:
        sandbox = requests.change_network(self.actor, self.row, form.as_request(NewSandbox).network)
        return self.finish_after(form, partial(guest.until_network_changed, sandbox))


class PortForm(Form):
    port = Number(_("Port"), initial=8000, required=True)


class OpenPort(FormView):
    role = Role.MEMBER
    form_class, title, button = PortForm, _("A port of %(name)s"), _("Get a link")

    def perform(self, form: Form) -> HttpResponse:
        return self.show(
            None, "console/port.html", opening=open_port(self.request, self.row, form.cleaned_data["port"])
        )


class SandboxPort(SandboxAction, OpenPort):
    pass


class RenewLinks(FormView):
    role, is_destructive = Role.MEMBER, True
    title, button, done = _("Renew the links of %(name)s?"), _("Renew"), _("The old links no longer work.")
    intro = _("Every port link, signed URL and SDK session that anyone has for it ends.")

    def perform(self, form: Form) -> None:
        renew_links(self.actor, self.row)


class SandboxLinks(SandboxAction, RenewLinks):
    pass


class BindForm(Form):
    node = Text(_("Node"), required=True)


class Bind(SandboxAction):
    form_class, title, button, done = BindForm, _("Place %(name)s"), _("Place it"), _("%(name)s is placed.")
    intro, for_operators = (
        _("In place of its outside scheduler. It must pass the same filters as any other."),
        True,
    )
    locks_by_itself = True

    def perform(self, form: Form) -> None:
        bind_from_outside(self.actor, shared_view, self.row, form.as_request(Binding).node)


class DeleteForm(Form):
    force = Switch(_("Do not wait for its node, which is not ready"))


class Delete(SandboxAction, Deletion):
    title = _("Delete the sandbox %(name)s?")
    intro = _("Its memory, disk and logs are lost. Volumes and snapshots stay.")

    def make_form(self, data: Any = None) -> Form:
        return (DeleteForm if self.row.node and not self.row.node.ready else Form)(data, actor=self.actor)

    def perform(self, form: Form) -> HttpResponse:
        requests.delete_sandbox(self.actor, self.row, force=form.cleaned_data.get("force", False))
        return self.finish(reverse("sandboxes"))


ACTIONS: dict[str, type[SandboxAction]] = {
    "pause": Pause,
    "resume": Resume,
    "boot": Boot,
    "extend": Extend,
    "fork": Fork,
    "snapshot": TakeSnapshot,
    "rollback": RollBack,
    "labels": Relabel,
    "network": Network,
    "port": SandboxPort,
    "renew-links": SandboxLinks,
    "bind": Bind,
    "delete": Delete,
}
urls = [
    path(f"sandboxes/<slug:pk>/{verb}/", view.as_view(), name=f"sandbox-{verb}")
    for verb, view in ACTIONS.items()
]
