"""Who used what."""

from collections import defaultdict
from datetime import timedelta
from typing import Any

from django.urls import path
from django.utils.http import urlencode
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from apps.common.errors import Invalid, parse
from apps.console.base import Context
from apps.console.listing import ListPage
from apps.usage.reports import UsageQuery, UsageReport, report
from cubespec.usage import LABEL

PERIODS = {"7d": _("Last 7 days"), "30d": _("Last 30 days"), "90d": _("Last 90 days"), "365d": _("Last year")}
GROUPS = {"project": _("Project"), "user": _("User"), "job": _("Job"), "label": _("Label")}
COLOURED = 8  # The other groups share one colour.
HOUR = 3600


class Usage(ListPage):
    template, section, kinds = "console/usage.html", "usage", ("dailyusage",)

    def context(self) -> Context:
        since = self.asked("since") if self.asked("since") in PERIODS else "7d"
        by = self.asked("by") if self.asked("by") in GROUPS else "project"
        context = super().context() | {"periods": PERIODS, "groups": GROUPS, "since": since, "by": by}
        context["heading"] = self.asked("label") if by == "label" else GROUPS[by]
        if by == "label" and not self.asked("label"):
            return context | {"problem": gettext("Type the key of a label.")}
        group = LABEL + self.asked("label") if by == "label" else by
        asked = {name: value for name in ("project", "selector") if (value := self.asked(name))}
        asked |= {"since": since, "by": f"day,{group}"}
        try:
            whole = report(self.actor, parse(UsageQuery, asked | {"by": group}))
            daily = report(self.actor, parse(UsageQuery, asked))
        except Invalid as refusal:
            return context | {"problem": " ".join(refusal.fields.values())}
        looks = {it.group[group]: f"colour-{number}" for number, it in enumerate(whole.results[:COLOURED])}
        rows = [
            {"name": it.group[group], "look": looks.get(it.group[group], "quiet"), "usage": it}
            for it in whole.results
        ]
        return context | {
            "page": self.sliced(rows),
            "total": whole.total,
            "charts": [_chart(daily, group, looks, it) for it in ("cpu", "memory")],
            "download": urlencode(asked | {"format": "csv"}),
        }


def _chart(daily: UsageReport, group: str, looks: dict[str, str], resource: str) -> dict[str, Any]:
    """A column for each day, in percent: what each group requested, and a mark for all that was used."""
    requested: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    used: dict[str, float] = defaultdict(float)
    for row in daily.results:
        look = looks.get(row.group[group], "quiet")
        requested[row.group["day"]][look] += getattr(row, f"{resource}_requested") / HOUR
        used[row.group["day"]] += getattr(row, f"{resource}_used") / HOUR
    most = max([*used.values(), *(sum(it.values()) for it in requested.values()), 0.001])
    count, columns = (daily.last_day - daily.first_day).days + 1, []
    for number in range(count):
        day, top, parts = str(daily.first_day + timedelta(days=number)), 100.0, []
        for look, hours in sorted(requested[day].items()):
            top -= (height := 100 * hours / most)
            parts.append({"look": look, "y": f"{top:.2f}", "height": f"{height:.2f}"})
        place = {"x": f"{100 * (number + 0.12) / count:.3f}", "width": f"{76 / count:.3f}"}
        amounts = {"requested": sum(requested[day].values()), "used": used[day]}
        columns.append(
            {"day": day, "parts": parts, "mark": f"{100 - 100 * used[day] / most:.2f}"} | place | amounts
        )
    return {"resource": resource, "columns": columns, "most": most}


urls = [path("usage/", Usage.as_view(), name="usage")]
