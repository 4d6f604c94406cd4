import statistics
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, NamedTuple

from django.db.models import BigIntegerField, Count, Q, Sum
from django.db.models.fields.json import KT
from django.db.models.functions import Cast
from django.urls import path, reverse
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from apps.accounts.models import Project
from apps.console import bars
from apps.console.base import Context, Page
from apps.console.display_names import LIVING_STATES
from apps.console.pages.queue import QUEUE_ORDER
from apps.console.tags import tone, word
from apps.deployments.models import Deployment
from apps.nodes.models import Node
from apps.sandboxes.models import Event, Sandbox, TemplateVersion
from apps.sandboxes.states import HOLDING_ROOM, State
from apps.scheduling.actions.drains import drain_obstacles
from cubespec.reasons import Reason
from cubespec.resources import CPU, DISK, MEMORY, PODS

LATEST_STARTS = 100
OF_EACH_CONCERN = 4
RECENT = timedelta(hours=1)


class Concern(NamedTuple):
    tone: str
    text: str
    detail: str
    link: str


class Overview(Page):
    template, section = "console/overview.html", "console"
    kinds = ("sandbox", "node", "heartbeat", "deployment", "template")

    def context(self) -> Context:
        nodes = Node.objects.aggregate(
            count=Count("*"),
            emulating=Count("pk", filter=Q(ready=True, accelerator="tcg")),
            are_ready=Count("pk", filter=Q(ready=True)),
            **{
                name: Sum(Cast(KT(f"allocatable__{name}"), BigIntegerField()), filter=Q(ready=True))
                for name in (CPU, MEMORY, DISK, PODS)
            },
            **{f"{it}_in_use": Sum(f"used_{it}", filter=Q(ready=True)) for it in ("cpu", "memory", "disk")},
        )
        counts, requested = self._totals()
        sandboxes = self.visible(Sandbox)
        newest_events = self.visible(Event).order_by("-id").values("pk")[:10]  # From the index alone.
        return {
            "nodes": nodes,
            "capacity": [
                {
                    "resource": name,
                    "whole": nodes[name],
                    "requested": requested.get(name),
                    "used": nodes.get(f"{used}_in_use"),
                }
                for name, used in ((CPU, "cpu"), (MEMORY, "memory"), (DISK, "disk"), (PODS, ""))
            ],
            "counts": counts,
            "states": [(state, counts[state]) for state in LIVING_STATES if counts[state]],
            "states_bar": bars.stacked(
                [
                    bars.Segment(f"all-{it}", counts[it], tone(it), word(it))
                    for it in LIVING_STATES
                    if counts[it]
                ],
                counts.total(),
                least=1,
            ),
            "queue": sandboxes.filter(state=State.PENDING).order_by(*QUEUE_ORDER)[:5],
            "latency": self._start_latency(),
            "events": Event.objects.filter(pk__in=newest_events).select_related("sandbox").order_by("-id"),
            "concerns": list(self._concerns()),
            "origin": f"{self.request.scheme}://{self.request.get_host()}",
        }

    def _totals(self) -> tuple[Counter[str], Counter[str]]:
        """The caller's sandboxes by state, and what all those on ready nodes have requested."""
        own = set(self.visible(Project).values_list("pk", flat=True))
        counts: Counter[str] = Counter()
        requested = Counter({CPU: 0, MEMORY: 0, PODS: 0})
        groups = Sandbox.objects.filter(state__in=LIVING_STATES).order_by().values_list("state", "project")
        for state, project, count, cpu, memory in groups.annotate(
            Count("state"), Sum("cpu_request"), Sum("memory_request")
        ):
            counts[state] += count if project in own else 0
            if state in HOLDING_ROOM:
                requested.update({CPU: cpu, MEMORY: memory, PODS: count})
        # Few are on the other nodes, so those are taken away. The query above then needs only an index.
        cut_off = Sandbox.objects.filter(node__in=Node.objects.filter(ready=False), state__in=HOLDING_ROOM)
        requested.subtract(
            cut_off.aggregate(
                cpu=Sum("cpu_request", default=0), memory=Sum("memory_request", default=0), pods=Count("*")
            )
        )
        return counts, requested

    def _start_latency(self) -> dict[str, Any] | None:
        """Of first starts. A resume would count the time for which it was paused."""
        newest = (
            self.visible(Sandbox)
            .order_by("-created_at", "-id")
            .values_list("created_at", "started_at", "generation")
        )
        seconds = sorted(
            (started - created).total_seconds()
            for created, started, generation in newest[:LATEST_STARTS]
            if started and generation == 1
        )
        if not seconds:
            return None
        return {
            "median": statistics.median(seconds),
            "p95": seconds[int(0.95 * len(seconds))],
            "count": len(seconds),
        }

    def _concerns(self) -> Iterator[Concern]:
        unwell = (
            Q(ready=False) | Q(memory_pressure_until__isnull=False) | Q(disk_pressure_until__isnull=False)
        )
        for node in Node.objects.filter(unwell).only("name", "ready", "reason")[:OF_EACH_CONCERN]:
            text = (
                _("Node %(name)s is short of memory or disk.")
                if node.ready
                else _("Node %(name)s is not ready.")
            )
            yield Concern(
                "bad",
                text % {"name": node.name},
                "" if node.ready else node.reason,
                reverse("node", args=[node.name]),
            )
        for event in drain_obstacles(self.visible(Event))[:OF_EACH_CONCERN]:
            text = _("Sandbox %(name)s holds up a drain.") % {"name": event.sandbox.name}
            yield Concern("waiting", text, event.message, reverse("node", args=[event.node]))
        sandboxes, since = self.visible(Sandbox), timezone.now() - RECENT
        waiting = sandboxes.filter(state=State.PENDING).order_by().values_list("reason", "scheduler_name")
        groups = list(waiting.annotate(count=Count("pk")))
        for _reason, profile, _count in [it for it in groups if it[0] == Reason.OUTSIDE_SCHEDULER][
            :OF_EACH_CONCERN
        ]:
            text = _("Sandboxes wait for the profile %(name)s, which does not exist.") % {"name": profile}
            advice = _("Check its spelling, unless an outside scheduler has that name.")
            yield Concern("waiting", text, advice, reverse("queue"))
        if stuck := sum(count for reason, _profile, count in groups if reason == Reason.UNSCHEDULABLE):
            text = ngettext(
                "%(count)d sandbox fits on no node.", "%(count)d sandboxes fit on no node.", stuck
            )
            yield Concern("waiting", text % {"count": stuck}, "", reverse("queue"))
        failing = Q(state=State.FAILED, ended_at__gt=since) | Q(state=State.RESTARTING)
        for sandbox in sandboxes.filter(failing).order_by("-ended_at")[:OF_EACH_CONCERN]:
            text = (
                _("Sandbox %(name)s failed.")
                if sandbox.state == State.FAILED
                else _("Sandbox %(name)s ended, and is restarting.")
            )
            yield Concern(
                "bad", text % {"name": sandbox.name}, sandbox.message, reverse("sandbox", args=[sandbox.pk])
            )
        for stalled in self.visible(Deployment).filter(state=Deployment.Progress.STALLED)[:OF_EACH_CONCERN]:
            text = _("The rollout of %(name)s has stalled.") % {"name": stalled.name}
            yield Concern(
                "bad", text, stalled.message, reverse("deployment", args=[stalled.project.name, stalled.name])
            )
        failed = self.visible(TemplateVersion).filter(
            state=TemplateVersion.State.FAILED, created_at__gt=since
        )
        for version in failed.select_related("template")[:OF_EACH_CONCERN]:
            text = _("The build of %(name)s failed.") % {"name": version}
            yield Concern("bad", text, version.message, reverse("template", args=[version.template_id]))


urls = [path("", Overview.as_view(), name="console")]
