"""Hands live updates to those in this process who wait for them, so that each message is read once."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextvars import Context
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

from apps.common import live

BACKLOG = 1000  # Listeners also poll, which makes up for what a slow one misses.

Key = TypeVar("Key", int, str)


class _Listener:
    def __init__(self, group: str) -> None:
        self.lines: dict[Any, set[asyncio.Queue[Any]]] = defaultdict(set)
        self.subscribed = asyncio.Event()
        self._task = asyncio.create_task(self._listen(group), context=Context())

    async def _listen(self, group: str) -> None:
        async with live.subscription(group, self._pass_on):
            self.subscribed.set()
            await asyncio.Event().wait()

    def _pass_on(self, message: live.Change) -> None:
        for key, news in message["news"]:
            for line in self.lines.get(key, ()):
                with contextlib.suppress(asyncio.QueueFull):
                    line.put_nowait(news)


class Subscriptions(Generic[Key]):
    def __init__(self, group: str) -> None:
        self._group = group
        self._listeners: WeakKeyDictionary[asyncio.AbstractEventLoop, _Listener] = WeakKeyDictionary()

    def send(self, news: Iterable[tuple[Key, Any]]) -> None:
        """Send all of the news in one message, once the transaction commits."""
        if listed := list(news):
            live.send(self._group, {"news": listed})

    @contextlib.asynccontextmanager
    async def line(self, key: Key) -> AsyncIterator["asyncio.Queue[Any]"]:
        """The news for one key, from now on."""
        if not (listener := self._listeners.get(loop := asyncio.get_running_loop())):
            listener = self._listeners[loop] = _Listener(self._group)
        await listener.subscribed.wait()
        line: asyncio.Queue[Any] = asyncio.Queue(BACKLOG)
        listener.lines[key].add(line)
        try:
            yield line
        finally:
            listener.lines[key].remove(line)
            if not listener.lines[key]:
                del listener.lines[key]
