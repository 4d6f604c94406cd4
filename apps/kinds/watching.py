"""`?watch=true` on a list: a line of JSON for each object, and then one for each change."""

import asyncio
import contextlib
import json
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from datetime import timedelta
from typing import Any, ClassVar

from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from pydantic import BaseModel, Field
from rest_framework import mixins
from rest_framework.request import Request
from rest_framework.utils.encoders import JSONEncoder

from apps.accounts.actors import Actor
from apps.accounts.revocation import cut_if_revoked
from apps.common import bulk, subscriptions
from apps.common.database import in_database
from apps.common.errors import DATABASE_TROUBLE, Refusal, refusal_for
from apps.common.rest import query
from apps.common.schema import parameters
from apps.kinds.binding import binding_of

MOST_OBJECTS = 100_000  # In all of one user's watches, at one web process.
BATCH = 500
REREAD_SECONDS = 10
LEAST_REST_SECONDS = 0.05
# A row of a log may be committed after a later one, so a watch reads this far back each time.
RECENT = timedelta(minutes=1)

_watched: Counter[object] = Counter()


class WatchOption(BaseModel):
    watch: bool = Field(default=False, description="Answer with a line of JSON for each object and change.")


def _line(kind: str, **fields: object) -> bytes:
    return json.dumps({"type": kind, **fields}, cls=JSONEncoder).encode() + b"\n"


class Watch:
    def __init__(
        self, user: object, rows: QuerySet[Any], describe: Callable[[Any], Any], is_log: bool
    ) -> None:
        self._user, self._rows, self._describe, self._is_log = user, rows, describe, is_log
        self._has_versions = any(it.name == "version" for it in rows.model._meta.fields)
        self._stamps: dict[Any, object] = {}
        # What names each object that was sent, and a hash of what was sent of it.
        self._sent: dict[Any, tuple[dict[str, Any], int]] = {}

    def _read_stamps(self) -> dict[Any, object]:
        """Each object's key, with a value that differs from the last if the object may have changed."""
        rows = self._rows.filter(at__gte=timezone.now() - RECENT) if self._is_log else self._rows
        if self._has_versions:
            return dict(rows.values_list("pk", "version")[: MOST_OBJECTS + 1])
        stamp = None if self._is_log else object()
        return dict.fromkeys(rows.values_list("pk", flat=True)[: MOST_OBJECTS + 1], stamp)

    def _lines_for(self, keys: list[Any]) -> bytes:
        lines = []
        for row in self._rows.filter(bulk.among("pk", keys)):
            data, before = self._describe(row), self._sent.get(row.pk)
            line = _line("MODIFIED", object=data)
            if not before or before[1] != hash(line):
                lines.append(line if before else _line("ADDED", object=data))
            names = {
                name: data[name] for name in ("id", "name", "project", "registry", "username") if name in data
            }
            self._sent[row.pk] = names, hash(line)
        return b"".join(lines)

    async def _changes(self) -> AsyncIterator[bytes]:
        before, self._stamps = self._stamps, await in_database(self._read_stamps)
        _watched[self._user] += len(self._stamps) - len(before)
        if _watched[self._user] > MOST_OBJECTS:
            message = f"You may watch {MOST_OBJECTS:,} objects at once. Give a selector."
            raise Refusal(message, code="too_many", status=409)
        gone = [self._sent.pop(key)[0] for key in self._sent.keys() - self._stamps.keys()]
        if gone and not self._is_log:
            yield b"".join(_line("DELETED", object=it) for it in gone)
        changed = [key for key, stamp in self._stamps.items() if key not in before or before[key] != stamp]
        for start in range(0, len(changed), BATCH):
            if lines := await in_database(self._lines_for, changed[start : start + BATCH]):
                yield lines

    async def lines(self, kinds: set[str]) -> AsyncIterator[bytes]:
        """It rests as long as it worked, so a busy list costs at most half a thread."""
        bookmark_at = 0.0
        try:
            async with contextlib.aclosing(subscriptions.kinds.beats(kinds, REREAD_SECONDS)) as beats:
                async for _ in beats:
                    began = time.monotonic()
                    async for lines in self._changes():
                        yield lines
                    if began >= bookmark_at:
                        bookmark_at = began + REREAD_SECONDS
                        yield _line("BOOKMARK")
                    await asyncio.sleep(max(LEAST_REST_SECONDS, time.monotonic() - began))
        except (Refusal, *DATABASE_TROUBLE) as error:
            yield _line("ERROR", **refusal_for(error).as_json())
        finally:
            _watched[self._user] -= len(self._stamps)


class Watchable(mixins.ListModelMixin):
    changes_with: ClassVar[tuple[str, ...]] = ()  # Other kinds whose changes change it.

    @extend_schema(parameters=parameters(WatchOption))
    def list(self: Any, request: Request, *args: Any, **kwargs: Any) -> Any:
        if not query(WatchOption, request).watch:
            return mixins.ListModelMixin.list(self, request, *args, **kwargs)
        rows, actor = self.filter_queryset(self.get_queryset()), Actor.of(request)
        cut_if_revoked(actor, None)
        is_log = bool((kind := binding_of(rows.model).kind) and kind.is_log)
        watch = Watch(request.user.pk, rows, self.get_serializer().to_representation, is_log)
        lines = watch.lines({rows.model._meta.model_name, *self.changes_with})
        return StreamingHttpResponse(lines, content_type="application/x-ndjson")
