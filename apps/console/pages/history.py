"""What has happened: to sandboxes, and by whose hand."""

from django.db.models import Q
from django.urls import path

from apps.accounts.models import AuditEntry
from apps.console.base import Context
from apps.console.listing import ListPage
from apps.sandboxes.models import Event


class Events(ListPage):
    template, section, kinds = "console/events.html", "events", ("sandbox",)

    def context(self) -> Context:
        events = self.in_project(self.visible(Event))
        if text := self.asked("q"):
            events = events.filter(
                Q(reason__icontains=text) | Q(message__icontains=text) | Q(sandbox__name__icontains=text)
            )
        if kind := self.asked("type"):
            events = events.filter(type=kind)
        return super().context() | {"page": self.sliced_by_id(events.order_by("-id"), "sandbox__project")}


class Audit(ListPage):
    template, section, kinds = "console/audit.html", "audit", ("auditentry",)

    def context(self) -> Context:
        entries = self.in_project(self.visible(AuditEntry))
        if text := self.asked("q"):
            entries = entries.filter(
                Q(actor__icontains=text) | Q(action__icontains=text) | Q(target__icontains=text)
            )
        return super().context() | {"page": self.sliced(entries)}


urls = [path("events/", Events.as_view(), name="events"), path("audit/", Audit.as_view(), name="audit")]
