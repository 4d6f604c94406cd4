"""The outputs of all of a job's indexes, as one folder."""

import os
import posixpath
from collections.abc import AsyncIterator, Generator, Iterator

from apps.common.database import briefly
from apps.common.errors import Missing
from apps.jobs.models import Job
from apps.sandboxes.states import State
from apps.sandboxes.stored_results import Outputs, from_store, nested
from cubespec.folder_streams import CUT, END, FAILURE, FOLDER, Record

BATCH = 100
NEVER_WRITTEN = b"No such file or directory"  # That is to be expected of an attempt that failed.


def _batch(job: Job, after: int) -> list[tuple[int, Outputs, bool]]:
    tasks = job.tasks.filter(index__gt=after, last_ended__state__in=(State.SUCCEEDED, State.FAILED))
    return [
        (it.index, Outputs.among(sandbox.results.all(), sandbox), sandbox.state == State.SUCCEEDED)
        for it in tasks.select_related("last_ended").prefetch_related("last_ended__results")[:BATCH]
        if (sandbox := it.last_ended)
    ]


def _records(outputs: Outputs, path: str) -> Iterator[Record]:
    """A file is put in a folder."""
    try:
        records = outputs.at(path)
    except Missing as refusal:
        yield Record(FOLDER, 0, 0o755, outputs.modified)
        yield Record(FAILURE, 1, content=os.fsencode(refusal.message))
        return
    if (first := next(records)).kind == FOLDER:
        yield first
        yield from records
    else:
        yield Record(FOLDER, 0, 0o755, outputs.modified)
        name = os.fsencode(posixpath.basename(posixpath.normpath(path)))
        yield from nested([first], 1, name)
        yield from nested(records, 1, name)


def _packed(batch: list[tuple[int, Outputs, bool]], path: str) -> Generator[bytes]:
    for index, outputs, has_succeeded in batch:
        for record in nested(_records(outputs, path), 1, str(index).encode()):
            if record.kind == FAILURE and not has_succeeded and record.content.endswith(NEVER_WRITTEN):
                continue
            if record.kind in (FAILURE, CUT):
                record = record._replace(content=f"index {index}, ".encode() + record.content[:4000])
            yield record.packed()


async def stream(job: Job, path: str) -> AsyncIterator[bytes]:
    """A folder for each index, with what its last attempt left at that path."""
    yield Record(FOLDER, 0, 0o755, job.created_at.timestamp()).packed()
    after = -1
    while batch := await briefly(_batch, job, after):
        async for piece in await from_store(_packed(batch, path)):
            yield piece
        after = batch[-1][0]
    yield Record(END).packed()
