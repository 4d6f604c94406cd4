"""Sums of daily usage, by the groups that a caller asks for."""

import csv
import io
from datetime import date, datetime, timedelta
from typing import Annotated, Any

from django.db.models import F, QuerySet, Sum
from django.utils import timezone
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from apps.accounts.actors import Actor
from apps.common.errors import Invalid, TooLarge
from apps.common.filters import LabelValue, SelectorFilter
from apps.usage.models import DailyUsage
from cubespec.fields import Line, Text
from cubespec.labels import validate_key
from cubespec.moments import EXAMPLES, parse_moment
from cubespec.usage import AMOUNTS, GROUPS, LABEL

MOST_GROUPS = 8
MOST_ROWS = 100_000
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _known_groups(text: str) -> str:
    if len(names := text.split(",") if text else []) > MOST_GROUPS:
        raise ValueError(f"give at most {MOST_GROUPS} groups")
    for name in names:
        if name.startswith(LABEL):
            validate_key(name.removeprefix(LABEL))
        elif name not in GROUPS:
            raise ValueError(f"{name[:80]!r} is not one of {', '.join(GROUPS)} and {LABEL}KEY")
    return text


Moment = Annotated[datetime, BeforeValidator(parse_moment, json_schema_input_type=str)]


class UsageQuery(BaseModel):
    since: Moment | None = Field(default=None, description=f"Give {EXAMPLES}. By default, 7d.")
    until: Moment | None = None
    by: Annotated[Line, AfterValidator(_known_groups)] = Field(
        default="project", description="Any of day, project, user, job and label:KEY, with commas between."
    )
    project: Line | None = Field(default=None, description="By default, all that you see.")
    user: Line | None = None
    job: Line | None = None
    selector: Text = Field(default="", description="A label selector.")

    @property
    def groups(self) -> list[str]:
        return list(dict.fromkeys(self.by.split(",")))

    @property
    def days(self) -> tuple[date, date]:
        """The first and the last. A day counts whole if any of it is in the period."""
        now = timezone.now()
        until = min(self.until or now, now)
        since = self.since or until - timedelta(days=7)
        if since > until:
            raise Invalid({"since": "must be before the end of the period"})
        return since.date(), max(since, until - timedelta(microseconds=1)).date()


class UsageRow(BaseModel):
    group: dict[str, str] = Field(
        description="A value for each name in `by`. It is empty where there is none."
    )
    run_seconds: float
    cpu_requested: float = Field(description="In core-seconds.")
    cpu_used: float
    memory_requested: float = Field(description="In GiB-seconds.")
    memory_used: float


class UsageReport(BaseModel):
    first_day: date
    last_day: date
    results: list[UsageRow]
    total: UsageRow


def _selected(actor: Actor, asked: UsageQuery) -> QuerySet[DailyUsage]:
    named = {"project_name": asked.project, "user": asked.user, "job": asked.job}
    rows = actor.narrow(DailyUsage.objects.filter(day__range=asked.days))
    rows = rows.filter(**{name: value for name, value in named.items() if value})
    return SelectorFilter().filter(rows, asked.selector)


def _column(group: str) -> Any:
    if group.startswith(LABEL):
        return LabelValue(group.removeprefix(LABEL))
    return F("project_name" if group == "project" else group)


def report(actor: Actor, asked: UsageQuery) -> UsageReport:
    columns = {f"group_{number}": _column(it) for number, it in enumerate(asked.groups)}
    sums = {f"all_{it}": Sum(it) for it in AMOUNTS}
    grouped: Any = _selected(actor, asked).order_by().values(**columns).annotate(**sums)
    if len(found := list(grouped[: MOST_ROWS + 1])) > MOST_ROWS:
        raise TooLarge({"by": f"gives more than {MOST_ROWS:,} rows. Ask for fewer groups or days"})
    results = [
        UsageRow(
            group={name: str(it[column] or "") for name, column in zip(asked.groups, columns, strict=True)},
            **{name: round(it[f"all_{name}"], 3) for name in AMOUNTS},
        )
        for it in found
    ]
    results.sort(key=lambda it: (it.group.get("day", ""), -it.cpu_requested, list(it.group.values())))
    total = UsageRow(group={}, **{name: round(sum(it[f"all_{name}"] for it in found), 3) for name in AMOUNTS})
    return UsageReport(first_day=asked.days[0], last_day=asked.days[1], results=results, total=total)


def as_csv(groups: list[str], usage: UsageReport) -> str:
    """A spreadsheet would run a cell that begins like a formula, so such text gets an apostrophe first."""
    writer = csv.writer(text := io.StringIO())
    units = ("", "_core_seconds", "_core_seconds", "_gib_seconds", "_gib_seconds")
    writer.writerow([*groups, *map(str.__add__, AMOUNTS, units)])
    for row in usage.results:
        names = [f"'{it}" if it.startswith(FORMULA_STARTS) else it for it in row.group.values()]
        writer.writerow([*names, *(getattr(row, it) for it in AMOUNTS)])
    return text.getvalue()
