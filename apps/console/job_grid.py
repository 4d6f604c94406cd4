"""A job's indexes as a grid. In a large job, each cell stands for several."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from django.db.models import Count, F, Max, Q
from django.db.models.functions import Coalesce

from apps.jobs.models import Job, Task

MOST_CELLS = 1000
# A cell shows the first of these that any of its indexes is in.
BY_URGENCY = ("Failed", "Running", "Retrying", "Paused", "Pending", "Stopped", "NotBegun", "Succeeded")


class Cell(NamedTuple):
    first: int
    last: int
    state: str
    sandbox: str | None  # An attempt that is in that state.


class Grid(NamedTuple):
    cells: list[Cell]
    counts: list[tuple[str, int]]
    indexes_in_a_cell: int


def _shown_state(task: str, sandbox: str | None, has_run: bool) -> str:
    if task != Task.State.ACTIVE:
        return task if task != Task.State.WAITING else "Retrying" if has_run else "NotBegun"
    if sandbox in ("Pausing", "Paused") or (sandbox == "Pending" and has_run):
        return "Paused"
    return "Pending" if sandbox in ("Pending", "Starting") else "Running"


def grid_of(job: Job) -> Grid:
    total = job.next_index if job.completions is None else job.completions
    size = max(1, math.ceil(total / MOST_CELLS))
    has_run = Q(sandbox__started_at__isnull=False) | Q(state=Task.State.WAITING, attempts__gt=0)
    groups = job.tasks.order_by().annotate(cell=F("index") / size, has_run=has_run)
    found: dict[int, dict[str, str | None]] = defaultdict(dict)
    counts, begun = Counter[str](), Counter[int]()
    for cell, *states, count, example in groups.values_list(
        "cell", "state", "sandbox__state", "has_run"
    ).annotate(count=Count("pk"), example=Max(Coalesce("sandbox", "last_ended"))):
        found[cell][state := _shown_state(*states)] = example
        counts[state] += count
        begun[cell] += count
    counts["NotBegun"] += total - begun.total()
    cells = []
    for number, first in enumerate(range(0, total, size)):
        last, present = min(first + size, total) - 1, found[number]
        present |= {"NotBegun": None} if begun[number] <= last - first else {}
        state = next(it for it in BY_URGENCY if it in present)
        cells.append(Cell(first, last, state, present[state]))
    return Grid(cells, [(it, counts[it]) for it in BY_URGENCY if counts[it] > 0], size)
