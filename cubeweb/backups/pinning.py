"""Keeps stored files from being pruned while a backup needs them. Import it only after `django.setup()`."""

import contextlib
import logging
import threading
from collections.abc import Iterator, Sequence

from django.apps.registry import Apps
from django.db import DatabaseError, connection, transaction
from django.utils import timezone

from apps.sandboxes.actions.blobs import BATCH, UNUSED_FOR

RENEW_SECONDS = UNUSED_FOR.total_seconds() / 5

log = logging.getLogger(__name__)


def pin(apps: Apps, digests: Sequence[str]) -> None:
    """It never waits for one row while it holds another, which could deadlock with a pause."""
    rows = apps.get_model("sandboxes", "Blob").objects
    for start in range(0, len(digests), BATCH):
        batch = digests[start : start + BATCH]
        with transaction.atomic():
            unlocked = rows.select_for_update(skip_locked=True).filter(pk__in=batch)
            free = set(unlocked.values_list("pk", flat=True))
            rows.filter(pk__in=free).update(used_at=timezone.now())
        for digest in set(batch) - free:
            rows.filter(pk=digest).update(used_at=timezone.now())


@contextlib.contextmanager
def pinned(apps: Apps, digests: Sequence[str]) -> Iterator[None]:
    """From a thread, since one large file may take longer than a pin lasts."""
    done = threading.Event()

    def renew() -> None:
        while not done.is_set():
            try:
                pin(apps, digests)
            except DatabaseError as error:
                log.warning("Cannot keep the stored files from being pruned: %s", error)
            finally:
                connection.close()
            done.wait(RENEW_SECONDS)

    (thread := threading.Thread(target=renew, name="pinning")).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
