"""Hands live updates to those in this process who wait for them, so that each message is read once."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Iterable
from contextvars import Context
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

from apps.common import live
from apps.common.database import in_database
from apps.common.isolation import set_aside_on_error

BACKLOG = 1000  # What a slow listener misses is made up for as a lost message is.
REREAD_SECONDS = 5
Key = TypeVar("Key", int, str)
Take = Callable[[Any], object]
Reread = Callable[[list[Any]], Iterable[tuple[Any, Any]]]


class _Listener:
    def __init__(self, group: str, reread: Reread | None) -> None:
        self.takers: dict[Any, set[Take]] = defaultdict(set)
        self.subscribed = asyncio.Event()
        self._task = asyncio.create_task(self._listen(group, reread), context=Context())

    async def _listen(self, group: str, reread: Reread | None) -> None:
        async with live.subscription(group, lambda message: self._pass_on(message["news"])):
            self.subscribed.set()
            while True:
                await asyncio.sleep(REREAD_SECONDS)
                if reread and self.takers:
                    with set_aside_on_error(f"read the {group} that are waited for"):
                        self._pass_on(await in_database(reread, list(self.takers)))

    def _pass_on(self, news: Iterable[tuple[Any, Any]]) -> None:
        for key, item in news:
            for take in self.takers.get(key, ()):
                take(item)


class _Taking:
    """A plain class, which is a fraction of a generator's size. There is one for each waiter."""

    __slots__ = ("_keys", "_listener", "_take")

    def __init__(self, listener: _Listener, keys: Collection[Any], take: Take) -> None:
        self._listener, self._keys, self._take = listener, keys, take

    async def __aenter__(self) -> None:
        await self._listener.subscribed.wait()
        for key in self._keys:
            self._listener.takers[key].add(self._take)

    async def __aexit__(self, *_: object) -> None:
        takers = self._listener.takers
        for key in self._keys:
            takers[key].discard(self._take)
            if not takers[key]:
                del takers[key]


class Subscriptions(Generic[Key]):
    def __init__(self, group: str, reread: Reread | None = None) -> None:
        """`reread` makes up for lost messages: every few seconds it reads all keys in one query."""
        self._group, self._reread = group, reread
        self._listeners: WeakKeyDictionary[asyncio.AbstractEventLoop, _Listener] = WeakKeyDictionary()

    def send(self, news: Iterable[tuple[Key, Any]]) -> None:
        """Send all of the news in one message, once the transaction commits."""
        if listed := list(news):
            live.send(self._group, {"news": listed})

    def taking(self, keys: Collection[Key], take: Take) -> _Taking:
        """Within `async with`, the news for these keys is passed to `take`, which must not raise."""
        if not (listener := self._listeners.get(loop := asyncio.get_running_loop())):
            listener = self._listeners[loop] = _Listener(self._group, self._reread)
        return _Taking(listener, keys, take)

    @contextlib.asynccontextmanager
    async def line(self, key: Key) -> AsyncIterator["asyncio.Queue[Any]"]:
        """The news for one key, from now on."""
        line: asyncio.Queue[Any] = asyncio.Queue(BACKLOG)
        async with self.taking([key], lambda news: None if line.full() else line.put_nowait(news)):
            yield line

    def beats(self, keys: Collection[Key], at_least_every: float) -> AsyncGenerator[None]:
        return beats(at_least_every, (self, keys))


async def beats(
    at_least_every: float, *sources: tuple[Subscriptions[Any], Collection[Any]]
) -> AsyncGenerator[None]:
    """Yields at once, and again whenever any of these keys has had news since it last did."""
    changed = asyncio.Event()
    async with contextlib.AsyncExitStack() as held:
        for source, keys in sources:
            await held.enter_async_context(source.taking(keys, lambda _: changed.set()))
        while True:
            changed.clear()
            yield
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(at_least_every):
                    await changed.wait()


# By the name that `live.touch` was given.
kinds: Subscriptions[str] = Subscriptions(live.KINDS)
