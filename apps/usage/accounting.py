"""Adds the time that sandboxes have run to the days in which they ran, each second once."""

import contextlib
import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import Count
from django.utils import timezone
from pydantic import BaseModel

from apps.accounts.models import Project
from apps.common import bulk, live
from apps.nodes.models import Node
from apps.sandboxes.actions import changes
from apps.sandboxes.models import Sandbox
from apps.sandboxes.owners import JOB
from apps.sandboxes.runs import Reading, is_count_awaited, reading_of
from apps.sandboxes.states import HAS_VM
from apps.usage.models import AccountingLock, CountedRun, DailyUsage, EndedRun
from cubespec.labels import JOB_INDEX, TEMPLATE_HASH
from cubespec.stateful_sets import REPLICA_INDEX, REPLICA_NAME, REVISION_HASH
from cubespec.usage import AMOUNTS

BATCH = 500
NODES_A_BATCH = 10
MOST_LABELS = 32
MOST_ROWS_A_DAY = 20_000  # Of one project. Beyond that, the time is counted without labels or a job.
# With these, each task or replica would have a row of its own.
UNCOUNTED_LABELS = {JOB_INDEX, TEMPLATE_HASH, REPLICA_INDEX, REPLICA_NAME, REVISION_HASH}
READ = """
    project__name username owner labels cpu_request memory_request generation created_at placed_at
    running_since node agent_version
"""


class Payer(BaseModel):
    project_id: int | None
    project_name: str
    user: str
    job: str = ""
    labels: dict[str, str] = {}

    def key(self, day: date) -> str:
        return hashlib.sha256(json.dumps([str(day), dict(self)], sort_keys=True).encode()).hexdigest()[:32]


def _run_id(sandbox: Sandbox) -> str:
    return f"{sandbox.pk}-{sandbox.generation}"


class Run(BaseModel):
    id: str
    payer: Payer
    cores: float
    gibibytes: float
    reading: Reading

    @classmethod
    def of(cls, sandbox: Sandbox, reading: Reading) -> "Run":
        labels = sorted(it for it in sandbox.labels.items() if it[0] not in UNCOUNTED_LABELS)
        payer = Payer(
            project_id=sandbox.project_id,
            project_name=sandbox.project.name,
            user=sandbox.username,
            job=sandbox.owner.removeprefix(JOB) if sandbox.owner.startswith(JOB) else "",
            labels=dict(labels[:MOST_LABELS]),
        )
        requests = {"cores": sandbox.cpu_request / 1000, "gibibytes": sandbox.memory_request / (1 << 30)}
        return cls(id=_run_id(sandbox), payer=payer, reading=reading, **requests)


def record_ended(readings: dict[Sandbox, Reading], **_: object) -> None:
    """Corrects `readings` where a node has forgotten what it reported, as when it comes back empty."""
    counted = CountedRun.objects.in_bulk([_run_id(it) for it in readings])
    for sandbox, reading in readings.items():
        if (mark := counted.get(_run_id(sandbox))) and sandbox.node:
            seconds = 0 if is_count_awaited(sandbox, sandbox.node) else reading.seconds
            readings[sandbox] = replace(reading, seconds=max(seconds, mark.seconds))
    bulk.insert(EndedRun, [{"run": Run.of(*it).model_dump(mode="json")} for it in readings.items()])


def _parts_by_day(end: datetime, seconds: float) -> Iterator[tuple[date, float]]:
    """Each day of the period that ends then, with its part of the whole."""
    left = seconds
    while left > (in_day := (end - (midnight := _midnight_before(end))).total_seconds()):
        yield midnight.date(), in_day / seconds
        end, left = midnight, left - in_day
    yield midnight.date(), left / seconds if seconds else 1


def _midnight_before(moment: datetime) -> datetime:
    return datetime.combine((moment.astimezone(UTC) - timedelta(microseconds=1)).date(), time(), UTC)


def _add(additions: Sequence[tuple[date, Payer, list[float]]]) -> None:
    ids = {payer.project_id for _, payer, _ in additions if payer.project_id}
    living = set(Project.objects.filter(pk__in=ids).values_list("pk", flat=True))
    of_these = DailyUsage.objects.filter(project__in=living, day__in={it[0] for it in additions})
    sizes = Counter(
        {it[:2]: it[2] for it in of_these.order_by().values_list("project", "day").annotate(Count("pk"))}
    )
    bare = [payer.model_copy(update={"job": "", "labels": {}}) for _, payer, _ in additions]
    keys = [
        it.key(day) for (day, payer, _), other in zip(additions, bare, strict=True) for it in (payer, other)
    ]
    rows: dict[str, Any] = {it["id"]: it for it in DailyUsage.objects.filter(bulk.among("pk", keys)).values()}
    changed = {}
    for (day, payer, amounts), other in zip(additions, bare, strict=True):
        if payer.key(day) not in rows and sizes[payer.project_id, day] >= MOST_ROWS_A_DAY:
            payer = other
        if (key := payer.key(day)) not in rows:
            sizes[payer.project_id, day] += 1
            rows[key] = {"id": key, "day": day, **dict(payer), **dict.fromkeys(AMOUNTS, 0.0)}
            rows[key]["project_id"] = payer.project_id if payer.project_id in living else None
        changed[key] = row = rows[key]
        for name, amount in zip(AMOUNTS, amounts, strict=True):
            row[name] += amount
    bulk.insert(DailyUsage, list(changed.values()), replacing=["id"])
    live.touch("dailyusage")


def _count(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """Add what is new since each was last counted. Returns how far that is now."""
    counted, additions, marks = CountedRun.objects.in_bulk([it.id for it in runs]), [], []
    for run in runs:
        mark: dict[str, Any] = {"id": run.id}
        new: dict[str, Any] = {}
        for name in ("seconds", "cpu_seconds", "mebibyte_seconds"):
            before = getattr(counted.get(run.id), name, 0)
            mark[name] = max(before, getattr(run.reading, name))
            new[name] = mark[name] - before
        marks.append(mark)
        part = replace(run.reading, **new)
        amounts = [part.seconds, part.seconds * run.cores, part.cpu_seconds]
        amounts += [part.seconds * run.gibibytes, part.mebibyte_seconds / 1024]
        for day, share in _parts_by_day(part.at, part.seconds) if any(amounts) else ():
            additions.append((day, run.payer, [share * it for it in amounts]))
    if additions:
        _add(additions)
    return marks


@contextlib.contextmanager
def _alone() -> Iterator[None]:
    with transaction.atomic():
        AccountingLock.objects.select_for_update().get_or_create(pk=1)
        yield


def _correct_run_time(run: Run, seconds: float) -> None:
    """A newer heartbeat may have been counted while the run's end was being written."""
    missed = seconds - run.reading.seconds
    if missed and (sandbox := changes.lock_one(pk=run.id.rpartition("-")[0])):
        changes.write([sandbox], [{"earlier_run_seconds": sandbox.earlier_run_seconds + missed}])


def count_ended() -> None:
    while EndedRun.objects.exists():
        with _alone():
            ended = list(EndedRun.objects.all()[:BATCH])
            runs = [Run.model_validate(it.run) for it in ended]
            for run, mark in zip(runs, _count(runs), strict=True):
                _correct_run_time(run, mark["seconds"])
            CountedRun.objects.filter(bulk.among("pk", [it.id for it in runs])).delete()
            EndedRun.objects.filter(bulk.among("pk", [it.pk for it in ended])).delete()


def count_running() -> None:
    running = Sandbox.objects.filter(state__in=HAS_VM, running_since__isnull=False).order_by()
    node_ids = list(running.values_list("node", flat=True).distinct())
    for start in range(0, len(node_ids), NODES_A_BATCH):
        with _alone():
            nodes = Node.objects.only("heartbeat_at", "sandbox_consumption").in_bulk(
                node_ids[start : start + NODES_A_BATCH]
            )
            sandboxes = running.filter(node__in=list(nodes)).select_related("project").only(*READ.split())
            known = (it for it in sandboxes if not is_count_awaited(it, nodes[it.node_id]))
            runs = [Run.of(it, reading_of(it, nodes[it.node_id])) for it in known]
            bulk.insert(CountedRun, _count(runs), replacing=["id"])


def prune() -> None:
    DailyUsage.objects.filter(day__lt=(timezone.now() - settings.USAGE_RETENTION).date()).delete()
