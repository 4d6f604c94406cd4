"""Says which file holds each page of a VM's memory, and plans what a save must write."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cubenode.errors import NodeError

BASE = -1  # The page is the snapshot's.
_NEW = -2
# Each extent is a mapping, and so is each gap after one. A process may have 65,530.
MOST_EXTENTS = 16_000
LEAST_LAYER_PAGES = 16_384  # 64 MiB. A large save is cut into layers of this size.
MOST_FULL_LAYERS = 256
MOST_SMALL_LAYERS = 6
EXTENT = np.dtype([("page", "<u4"), ("count", "<u4"), ("layer", "<i4"), ("at", "<u4")])

Mask = NDArray[np.bool_]
Extents = NDArray[np.void]


@dataclass(frozen=True)
class PageMap:
    layer: NDArray[np.int16]  # For each page, the number of its layer, or BASE.
    at: NDArray[np.uint32]  # Its place in that file, in pages.
    sizes: tuple[int, ...]  # Of the layers, in pages.

    @classmethod
    def empty(cls, pages: int) -> Self:
        return cls(np.full(pages, BASE, np.int16), np.arange(pages, dtype=np.uint32), ())

    @classmethod
    def of(cls, extents: Extents, sizes: tuple[int, ...], pages: int) -> Self:
        check(extents, sizes, pages)
        empty, counts = cls.empty(pages), extents["count"].astype(np.int64)
        steps = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        covered = np.repeat(extents["page"], counts) + steps
        empty.layer[covered] = np.repeat(extents["layer"], counts)
        empty.at[covered] = np.repeat(extents["at"], counts) + steps
        return cls(empty.layer, empty.at, sizes)

    def extents(self, among: Mask | None = None) -> Extents:
        """The runs of pages that follow each other in one file. By default, those that are in layers."""
        among = self.layer != BASE if among is None else among
        begins = _begins(self.layer, self.at)
        begins[1:] |= among[1:] != among[:-1]
        firsts = np.flatnonzero(begins)
        counts, kept = np.diff(firsts, append=len(among)), among[firsts]
        found, firsts = np.empty(np.count_nonzero(kept), EXTENT), firsts[kept]
        found["page"], found["count"] = firsts, counts[kept]
        found["layer"], found["at"] = self.layer[firsts], self.at[firsts]
        return found


def check(extents: Extents, sizes: tuple[int, ...], pages: int) -> None:
    """Another node wrote them."""
    first, count, layer, at = (extents[name].astype(np.int64) for name in ("page", "count", "layer", "at"))
    if not (
        ((layer >= 0) & (layer < len(sizes))).all()
        and (at + count <= np.array(sizes, np.int64)[layer]).all()
        and (first + count <= np.append(first[1:], pages)).all()
    ):
        raise NodeError("The saved memory is damaged.")


def _begins(layer: NDArray[np.int16], at: NDArray[np.uint32]) -> Mask:
    begins = np.ones(len(layer), np.bool_)
    begins[1:] = (layer[1:] != layer[:-1]) | (at[1:] != at[:-1] + 1)
    return begins


@dataclass(frozen=True)
class Plan:
    after: PageMap
    kept: list[int]  # The layers that stay, which come first in `after`.
    written: list[NDArray[np.intp]]  # The pages of each new layer.
    moved: Mask  # The pages that are in another file afterwards.


def plan_save(before: PageMap, changed: Mask, freed: Mask) -> Plan:
    """Beside what changed it writes what keeps the layers few, at least half in use, and in few extents."""
    layer, pages = before.layer.copy(), len(changed)
    layer[freed] = BASE
    layer[changed] = _NEW
    at = np.where(layer < 0, np.arange(pages, dtype=np.uint32), before.at)
    _join_fragments(layer, at)
    full = max(LEAST_LAYER_PAGES, pages // MOST_FULL_LAYERS)
    kept = _worth_keeping(np.bincount(layer[layer >= 0], minlength=len(before.sizes)), before.sizes, full)
    # The last two places are those of _NEW and BASE.
    numbers = np.array([_NEW] * (len(before.sizes) + 1) + [BASE], np.int16)
    numbers[kept] = range(len(kept))
    layer = numbers[layer]
    moved = (layer == _NEW) | ((layer == BASE) & (before.layer != BASE))
    new = np.flatnonzero(layer == _NEW)
    written = [new[start : start + full] for start in range(0, len(new), full)]
    for number, its_pages in enumerate(written, len(kept)):
        layer[its_pages], at[its_pages] = number, np.arange(len(its_pages))
    sizes = (*(before.sizes[it] for it in kept), *map(len, written))
    return Plan(PageMap(layer, at, sizes), kept, written, moved)


def _worth_keeping(live: NDArray[np.intp], sizes: tuple[int, ...], full: int) -> list[int]:
    kept = [number for number, size in enumerate(sizes) if 2 * live[number] > size]
    small = sorted((it for it in kept if 2 * sizes[it] < full), key=lambda it: int(live[it]))
    return sorted(set(kept) - set(small[:-MOST_SMALL_LAYERS]))


def _join_fragments(layer: NDArray[np.int16], at: NDArray[np.uint32]) -> None:
    """Have the most broken-up blocks written whole. Small blocks come first, since they cost least."""
    block = 8
    while (excess := np.count_nonzero(begins := _begins(layer, at) & (layer != BASE)) - MOST_EXTENTS) > 0:
        gains = begins.reshape(-1, block).sum(axis=1) - 2  # It may also cut one of its neighbours in two.
        best = np.argsort(-gains, kind="stable")[: np.count_nonzero(gains > 0)]
        chosen = best[: np.searchsorted(np.cumsum(gains[best]), excess) + 1]
        joined = (chosen[:, None] * block + np.arange(block)).ravel()
        layer[joined], at[joined] = _NEW, joined
        block *= 2
