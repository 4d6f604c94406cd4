"""The sandboxes that a scheduler has tried, in groups of like ones. Each sleeps until a change may help."""

import bisect
import itertools
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from django.db.models import QuerySet, Window
from django.db.models.functions import RowNumber

from apps.sandboxes.actions.placing import Wait
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import State
from apps.scheduling.engine.hints import Change, Kind
from apps.scheduling.models import BindingLock

# When a group's answer changes, its first members hear of it at once, and the others in later sweeps.
REWORDED_AT_ONCE, REWORDED_IN_A_SWEEP = 50, 200
REVIEWED_AFTER_SECONDS, REVIEWED_IN_A_SWEEP = 30, 5
SLACK = 1000
PLACE = ("pk", "priority", "created_at", "idle_since", "queued_at", "queued_as_of", "project_id")


class Place(NamedTuple):
    """Sorts in the queue's order: by priority, then those that calls woke, in that order, then by age."""

    negated_priority: int
    is_unawaited: bool
    created_at: datetime
    pk: str
    project: int = 0

    @classmethod
    def of(
        cls,
        pk: str,
        priority: int,
        created_at: datetime,
        idle_since: object = None,
        queued_at: datetime | None = None,
        queued_as_of: datetime | None = None,
        project: int = 0,
    ) -> "Place":
        since = queued_at if idle_since and queued_at else queued_as_of or created_at
        return cls(-priority, not idle_since, since, pk, project)


@dataclass(eq=False, slots=True)
class Group:
    likeness: str
    members: list[Place] = field(default_factory=list)  # Sorted.
    wait: Wait | None = None  # What all of its members say, if that is the same.
    cures: Collection[Change] = ()
    tried_at: float = 0
    epoch: object = None  # The view's, when it was tried.


class Entry(NamedTuple):
    place: Place
    group: Group
    tried_in: int | None


def _pending() -> QuerySet[Sandbox]:
    return Sandbox.objects.filter(state=State.PENDING).order_by()


def untried(most: int) -> list[Place]:
    """The first of those that are new, or have changed since any scheduler tried them."""
    rows = _pending().filter(tried_in=None).order_by("-priority", "created_at")
    return sorted(itertools.starmap(Place.of, rows.values_list(*PLACE)[:most]))


def untried_of_each(most: int) -> list[Place]:
    """As `untried`, taking from each project in turn, so that a long queue hides no other."""
    number = Window(RowNumber(), partition_by="project", order_by=("-priority", "created_at"))
    rows = _pending().filter(tried_in=None).annotate(number=number).order_by("number", "created_at")
    return sorted(itertools.starmap(Place.of, rows.values_list(*PLACE)[:most]))


class Waiting:
    def __init__(self) -> None:
        self.due: set[Group] = set()
        self.lines: dict[int, list[Place]] = {}  # Of each project, sorted.
        self._entries: dict[str, Entry] = {}
        self._groups: dict[str, Group] = {}  # The longest untried is first.
        self._asleep: dict[Change, set[Group]] = defaultdict(set)
        self._outdated: dict[Group, list[Place]] = {}
        self._commits = -1
        self._counted = 0

    def catch_up(self) -> bool:
        """Learn of those that another scheduler, or an earlier run of this one, has tried. True if any."""
        commits = BindingLock.objects.values_list("commits", flat=True).first() or 0
        has_learned = False
        if commits != self._commits:
            seen = self._commits if commits > self._commits else -1  # A restore takes it back.
            for pk, *place, tried_in in _pending().filter(tried_in__gt=seen).values_list(*PLACE, "tried_in"):
                if pk not in self._entries or self._entries[pk].tried_in != tried_in:
                    self._single_out(Place.of(pk, *place), tried_in)
                    has_learned = True
            self._commits = commits
        if len(self._entries) > 2 * self._counted + SLACK:
            self.drop_departed()
        return has_learned

    def drop_departed(self) -> None:
        """Nothing tells us of those that were deleted, or that another scheduler has bound."""
        tried = _pending().exclude(tried_in=None)
        if len(self._entries) > tried.count():
            for pk in self._entries.keys() - set(tried.values_list("pk", flat=True)):
                self.remove(pk)
        self._counted = len(self._entries)

    def wake(self, changes: Collection[Change]) -> None:
        if Change(Kind.NODE) in changes:
            self.due.update(self._groups.values())
            self._asleep.clear()
        for change in {*changes, *(Change(it.kind) for it in changes)}:
            self.due |= self._asleep.pop(change, set())

    def review(self, epoch: object) -> None:
        """A sweep's share of the work that can wait: retries that no hint asked for, and new wordings."""
        long_ago = time.monotonic() - REVIEWED_AFTER_SECONDS
        oldest = itertools.islice(self._groups.values(), REVIEWED_IN_A_SWEEP)
        self.due.update(it for it in oldest if it.tried_at < long_ago and it.epoch is not epoch)
        if self._outdated:
            self._reword(next(iter(self._outdated)), REWORDED_IN_A_SWEEP)

    def remove(self, pk: str) -> None:
        if not (entry := self._entries.pop(pk, None)):
            return
        group = entry.group
        del group.members[bisect.bisect_left(group.members, entry.place)]
        line = self.lines[entry.place.project]
        del line[bisect.bisect_left(line, entry.place)]
        if not line:
            del self.lines[entry.place.project]
        if not group.members:
            self._set_cures(group, ())
            self._outdated.pop(group, None)
            del self._groups[group.likeness]

    def keep(self, refused: Iterable[tuple[Sandbox, str, Collection[Change]]], epoch: object) -> None:
        """Each sandbox that a pass has left waiting comes with its likeness, and with what could help it."""
        changed, moved_up, told = set(), set(), set()
        for sandbox, likeness, cures in refused:
            entry, wait = self._entries.get(sandbox.pk), Wait.of(sandbox).without_position()
            is_retry = entry is not None and entry.group.likeness == likeness
            group = self._add(Place.of(*(getattr(sandbox, it) for it in PLACE)), likeness, sandbox.tried_in)
            told.add(sandbox.pk)
            if is_retry or len(group.members) == 1:
                changed |= {group} if group.wait != wait else set()
                moved_up |= {group} if wait.message != sandbox.message else set()
                group.wait, group.tried_at, group.epoch = wait, time.monotonic(), epoch
                self._groups[likeness] = self._groups.pop(likeness)
                self._set_cures(group, cures)
            elif group.wait != wait:
                group.wait = None
        for group in changed:
            self._outdated[group] = [it for it in reversed(group.members) if it.pk not in told]
            self._reword(group, REWORDED_AT_ONCE)
        for group in moved_up - changed - self._outdated.keys():  # Only their positions may be out of date.
            if places := [it for it in reversed(group.members) if it.pk not in told]:
                self._outdated[group] = places

    def _add(self, place: Place, likeness: str, tried_in: int | None) -> Group:
        self.remove(place.pk)
        group = self._groups.setdefault(likeness, Group(likeness))
        bisect.insort(group.members, place)
        bisect.insort(self.lines.setdefault(place.project, []), place)
        self._entries[place.pk] = Entry(place, group, tried_in)
        return group

    def _single_out(self, place: Place, tried_in: int | None) -> None:
        """Have it tried by itself, after which it joins its like."""
        self.due.add(self._add(place, place.pk, tried_in))

    def _set_cures(self, group: Group, cures: Collection[Change]) -> None:
        self.due.discard(group)
        for change in group.cures:
            self._asleep.get(change, set()).discard(group)
        group.cures = cures
        for change in cures:
            self._asleep[change].add(group)

    def _reword(self, group: Group, most: int) -> None:
        places = self._outdated.pop(group, [])
        for place in [places.pop() for _ in range(min(most, len(places)))]:
            if (entry := self._entries.get(place.pk)) and entry.group is group:
                self._single_out(place, entry.tried_in)
        if places and group.members:
            self._outdated[group] = places
