"""Counters and histograms, added up in Redis so that any web process can report those of all processes.

They start again when Redis is emptied, which Prometheus takes for a restart.
"""

import bisect
import contextlib
import functools
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import redis
from django.db import transaction

from apps.common.hints import shared_redis

KEY = "cubeweb:tallies"
FLUSH_SECONDS = 1
BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800, float("inf"))


def count(name: str, amount: float = 1) -> None:
    _add([(name, amount)])


def observe(name: str, seconds: Iterable[float]) -> None:
    _add(
        [
            it
            for each in seconds
            for it in ((f"{name} {bisect.bisect_left(BUCKETS, each)}", 1), (f"{name} sum", each))
        ]
    )


def totals() -> defaultdict[str, float]:
    stored: Any = shared_redis().hgetall(KEY)
    return defaultdict(float, {name.decode(): float(value) for name, value in stored.items()})


def _add(amounts: list[tuple[str, float]]) -> None:
    transaction.on_commit(lambda: _unsent().put(amounts), robust=True)


@functools.cache
def _unsent() -> "queue.SimpleQueue[list[tuple[str, float]]]":
    unsent: queue.SimpleQueue[list[tuple[str, float]]] = queue.SimpleQueue()

    def flush() -> None:
        while True:
            sums: dict[str, float] = defaultdict(float)
            for amounts in (unsent.get(), *(unsent.get() for _ in range(unsent.qsize()))):
                for name, amount in amounts:
                    sums[name] += amount
            with contextlib.suppress(redis.RedisError), shared_redis().pipeline() as batch:
                for name, amount in sums.items():
                    batch.hincrbyfloat(KEY, name, amount)
                batch.execute()
            time.sleep(FLUSH_SECONDS)

    threading.Thread(target=flush, name="tallies", daemon=True).start()
    return unsent
