"""Lists whose filters, order and page are in the URL."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Generic

from django.db.models import QuerySet

from apps.accounts.actors import Row
from apps.accounts.models import Project
from apps.common.errors import Invalid
from apps.common.filters import SelectorFilter
from apps.console.base import Context, Page

MOST_COUNTED = 10_000


class Slice(Generic[Row]):
    """One page of rows. It counts only so far, since counting costs more with every row."""

    def __init__(self, rows: QuerySet[Row] | Sequence[Row], asked: str, size: int) -> None:
        self.number = int(asked) if re.fullmatch(r"[1-9][0-9]{0,6}", asked) else 1
        self.offset = (self.number - 1) * size
        found = list(rows[self.offset : self.offset + size + 1])
        self.rows, self.has_next = found[:size], len(found) > size
        self._all = rows

    @cached_property
    def matches(self) -> str:
        rows = self._all
        count = (
            rows.order_by().values("pk")[: MOST_COUNTED + 1].count()
            if isinstance(rows, QuerySet)
            else len(rows)
        )
        return f"{min(count, MOST_COUNTED):,}{'+' * (count > MOST_COUNTED)}"

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)


class ListPage(Page):
    size = 50
    selector_problem = ""

    def asked(self, name: str) -> str:
        return self.request.GET.get(name, "").replace("\0", "").strip()[:2000]

    def in_project(self, rows: QuerySet[Row]) -> QuerySet[Row]:
        return rows.filter(project__name=name) if (name := self.asked("project")) else rows

    def selected(self, rows: QuerySet[Row]) -> QuerySet[Row]:
        try:
            return SelectorFilter().filter(rows, self.asked("selector"))
        except Invalid as refusal:
            self.selector_problem = refusal.fields["selector"]
            return rows.none()

    def searched(self, model: type[Row]) -> QuerySet[Row]:
        """Those of a kind with labels that the page's search, selector and project leave."""
        return self.selected(self.in_project(self.visible(model)).filter(name__icontains=self.asked("q")))

    def sliced(self, rows: Any) -> Slice[Any]:
        return Slice(rows, self.asked("page"), self.size)

    def sliced_by_id(self, rows: QuerySet[Any], *related: str) -> Slice[Any]:
        """For many wide rows, of which only the ids are then sorted."""
        page = self.sliced(rows.values_list("pk", flat=True))
        found = rows.model._default_manager.select_related(*related).in_bulk(page.rows)
        page.rows = [found[pk] for pk in page.rows if pk in found]
        return page

    def context(self) -> Context:
        return {
            "projects": self.visible(Project).values_list("name", flat=True),
            "is_filtered": any(
                value for name, value in self.request.GET.items() if name not in ("sort", "page")
            ),
        }
