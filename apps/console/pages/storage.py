"""Volumes and snapshots."""

from django.db.models import Prefetch
from django.urls import path
from django.utils.translation import gettext_lazy as _

from apps.accounts.models import Role
from apps.console.base import Context, Deletion, Editor
from apps.console.forms.base import Form, project_field
from apps.console.forms.fields import Pairs, Quantity, Text
from apps.console.listing import ListPage
from apps.sandboxes.models import Sandbox, Snapshot, Volume
from apps.sandboxes.states import State
from cubespec.resources import DISK


class Volumes(ListPage):
    template, section, kinds = "console/volumes.html", "volumes", ("volume", "sandbox")

    def context(self) -> Context:
        users = Prefetch(
            "sandboxes", Sandbox.objects.exclude(state=State.DELETED).only("name")[:5], to_attr="users"
        )
        rows = self.searched(Volume)
        return super().context() | {"page": self.sliced(rows.select_related("node").prefetch_related(users))}


class VolumeForm(Form):
    name = Text(_("Name"), required=True)
    project = project_field()
    size = Quantity(
        DISK, _("Size"), _("It is fixed at the volume's first use."), initial="10Gi", required=True
    )
    labels = Pairs(_("Labels"), example="app=web")


class EditVolume(Editor):
    model, form_class, section, role = Volume, VolumeForm, "volumes", Role.MEMBER
    title, new_title = _("Volume %(name)s"), _("New volume")


class DeleteVolume(Deletion):
    model, section, role = Volume, "volumes", Role.MEMBER
    title, intro = _("Delete the volume %(name)s?"), _("Every file on it is erased.")


class Snapshots(ListPage):
    template, section, kinds = "console/snapshots.html", "snapshots", ("snapshot", "sandbox")

    def context(self) -> Context:
        rows = self.in_project(self.visible(Snapshot)).filter(name__icontains=self.asked("q"))
        return super().context() | {"page": self.sliced(rows.select_related("template", "source").reverse())}


class DeleteSnapshot(Deletion):
    model, section, role = Snapshot, "snapshots", Role.MEMBER
    title, intro = _("Delete the snapshot %(name)s?"), _("Sandboxes that were made from it are not affected.")


urls = [
    path("volumes/", Volumes.as_view(), name="volumes"),
    *EditVolume.urls("volumes", "volume", DeleteVolume, "slug"),
    path("snapshots/", Snapshots.as_view(), name="snapshots"),
    path("snapshots/<int:pk>/delete/", DeleteSnapshot.as_view(), name="snapshot-delete"),
]
