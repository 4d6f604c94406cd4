"""Finds the few selectors that could apply to a workload, among thousands."""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

from apps.scheduling.engine.terms import Anchor, Tag

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Watchlist(Generic[K, V]):
    def __init__(self) -> None:
        self._anchors: dict[K, Anchor] = {}
        self._by_tag: dict[Tag, dict[K, V]] = {}

    def __len__(self) -> int:
        return len(self._anchors)

    def __contains__(self, key: K) -> bool:
        return key in self._anchors

    def add(self, key: K, value: V, anchor: Anchor) -> None:
        self._anchors[key] = anchor
        for tag in anchor:
            self._by_tag.setdefault(tag, {})[key] = value

    def discard(self, key: K) -> None:
        for tag in self._anchors.pop(key, ()):
            del self._by_tag[tag][key]
            if not self._by_tag[tag]:
                del self._by_tag[tag]

    def watching(self, tags: Iterable[Tag]) -> list[V]:
        by_tag = self._by_tag
        return [value for tag in tags if tag in by_tag for value in by_tag[tag].values()] if by_tag else []
