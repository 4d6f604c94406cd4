"""Layers of memory, saved from a real private mapping and read back as the guard would map them."""

import ctypes
import mmap
import os
import random

import numpy as np
import pytest

from cubenode.errors import NodeError
from cubenode.vm import disk_layers, memory_layers, page_map, pages
from cubenode.vm.page_map import BASE, EXTENT, PageMap, plan_save
from cubenode.vm.pages import PAGE

PAGES = 1 << 14


def chosen(pages_):
    mask = np.zeros(PAGES, np.bool_)
    mask[list(pages_)] = True
    return mask


@pytest.mark.parametrize("seed", range(4))
def test_a_hundred_saves_lose_no_page_and_stay_small(seed, monkeypatch):
    monkeypatch.setattr(page_map, "MOST_EXTENTS", 300)
    monkeypatch.setattr(page_map, "LEAST_LAYER_PAGES", 1024)
    rng, state, files = random.Random(seed), PageMap.empty(PAGES), []
    memory, mapped = np.zeros(PAGES, int), PageMap.empty(PAGES)
    for turn in range(1, 101):
        first, length = rng.randrange(PAGES), rng.choice([0, 10, 3000])
        changed = chosen([*rng.sample(range(PAGES), 40), *range(first, min(PAGES, first + length))])
        freed = chosen(range(block := 512 * rng.randrange(PAGES // 512), block + 512))
        memory[freed] = 0
        memory[changed] = turn * PAGES + np.flatnonzero(changed)
        plan = plan_save(state, changed, freed)
        files = [*(files[it] for it in plan.kept), *(memory[it] for it in plan.written)]
        state = PageMap.of(extents := plan.after.extents(), plan.after.sizes, PAGES)

        read = np.zeros(PAGES, int)
        for page, count, layer, at in extents.tolist():
            read[page : page + count] = files[layer][at : at + count]
        assert (read == memory).all()
        # A VM that runs on maps only what moved.
        stays = ~plan.moved & (state.layer != BASE)
        assert (np.array([*plan.kept, -9])[state.layer[stays]] == mapped.layer[stays]).all()
        assert plan.moved[changed].all()
        mapped = state

        assert sum(state.sizes) <= 2 * np.count_nonzero(state.layer != BASE)
        assert len(extents) <= 300 + len(plan.written)
        assert sum(it < 512 for it in state.sizes) <= page_map.MOST_SMALL_LAYERS + 1


def test_untouched_pages_are_not_written_again():
    nothing = chosen([])
    first = plan_save(PageMap.empty(PAGES), chosen(range(10_000)), nothing)
    second = plan_save(first.after, chosen([3, 12_000]), nothing)
    assert (second.kept, [it.tolist() for it in second.written]) == ([0], [[3, 12_000]])


@pytest.mark.parametrize(
    "extents",
    [[(0, 1, 1, 0)], [(0, 1, -1, 0)], [(0, 5, 0, 4)], [(PAGES - 1, 2, 0, 0)], [(0, 2, 0, 0), (1, 1, 0, 2)]],
)
def test_extents_that_do_not_fit_are_refused(extents):
    with pytest.raises(NodeError, match="damaged"):
        page_map.check(np.array(extents, EXTENT), (8,), PAGES)


def test_only_the_pages_that_a_mapping_wrote_go_into_a_layer(tmp_path):
    (base := tmp_path / "memory").write_bytes(b"b" * pages.WINDOW)
    with base.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as clone:
        clone[PAGE], clone[600 * PAGE - 1 : 600 * PAGE + 1] = 1, b"xy"
        address = pages.address_of(os.getpid(), base)
        assert address == ctypes.addressof(ctypes.c_char.from_buffer(clone))
        own = np.flatnonzero(pages.own_pages(os.getpid(), address, pages.WINDOW))
        assert own.tolist() == [1, 599, 600]
        memory_layers.write_layers(os.getpid(), address, {tmp_path / "layer": own}, durably=True)
        assert (tmp_path / "layer").read_bytes() == clone[PAGE : 2 * PAGE] + clone[599 * PAGE : 601 * PAGE]


def test_a_disk_keeps_few_layers_and_copies_each_byte_seldom():
    sizes, copied = [1, 10**6], 0
    for _ in range(1000):
        kept = disk_layers.layers_to_keep(sizes := [*sizes, 1])
        copied += sum(sizes[kept:-1])
        sizes = [*sizes[:kept], sum(sizes[kept:])]
        assert len(sizes) <= disk_layers.MOST_LAYERS
    assert (sizes[:2], copied < 20_000) == ([1, 10**6], True)
