"""The cluster map's other view: its sandboxes over time."""

from datetime import timedelta

from django.db.models import Q
from django.urls import path
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from apps.console.base import Context
from apps.console.listing import ListPage
from apps.console.timeline import timeline_of
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import FINISHED, State

PERIODS = {
    "1h": (_("The last hour"), timedelta(hours=1)),
    "10m": (_("The last 10 minutes"), timedelta(minutes=10)),
    "1d": (_("The last day"), timedelta(days=1)),
    "7d": (_("The last week"), timedelta(days=7)),
}
LIVING = [it for it in State if it not in (*FINISHED, State.DELETED)]


class ClusterTimeline(ListPage):
    template, section, kinds = "console/timeline.html", "map", ("sandbox",)

    def context(self) -> Context:
        since = timezone.now() - PERIODS.get(self.asked("period"), PERIODS["1h"])[1]
        rows = self.searched(Sandbox).filter(Q(state__in=LIVING) | Q(ended_at__gt=since))
        rows = rows.filter(owner=owner) if (owner := self.asked("owner")) else rows
        page = self.sliced_by_id(rows.order_by("-created_at", "-pk"), "project")
        return super().context() | {
            "page": page,
            "timeline": timeline_of(page.rows, since),
            "periods": {name: label for name, (label, _length) in PERIODS.items()},
        }


urls = [path("timeline/", ClusterTimeline.as_view(), name="timeline")]
