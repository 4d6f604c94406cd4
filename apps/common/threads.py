"""Pools of threads, of which no one caller can take all."""

import threading
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from typing import Any, ParamSpec, TypeVar
from weakref import WeakValueDictionary

Arguments = ParamSpec("Arguments")
T = TypeVar("T")


class _Share(Executor):
    """Keeps one caller's backlog to itself. The pool's own queue holds only a few jobs of each caller."""

    def __init__(self, pool: Executor, most: int) -> None:
        self._pool, self._free = pool, most
        self._backlog: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._lock = threading.Lock()

    def submit(
        self, function: Callable[Arguments, T], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            self._backlog.append((future, partial(function, *args, **kwargs)))
            self._hand_over()
        return future

    def _hand_over(self) -> None:
        if self._free and self._backlog:
            self._free -= 1
            self._pool.submit(self._run, *self._backlog.popleft())

    def _run(self, future: Future[Any], job: Callable[[], Any]) -> None:
        try:
            if future.set_running_or_notify_cancel():
                future.set_result(job())
        except BaseException as error:
            future.set_exception(error)
        finally:
            with self._lock:
                self._free += 1
                self._hand_over()


class FairPool:
    def __init__(self, name: str, threads: int, *, each: int) -> None:
        """`each` is the number of threads that one caller may use at once."""
        self._pool, self._each = ThreadPoolExecutor(max(1, threads), name), max(1, each)
        self._shares: WeakValueDictionary[Hashable, _Share] = WeakValueDictionary()

    def share_of(self, caller: Hashable) -> Executor:
        return self._shares.get(caller) or self._shares.setdefault(caller, _Share(self._pool, self._each))
