"""Saves a clone as layers above its snapshot, and starts one from them.

A VM's folder has a link to each layer that it uses, and `parts.json` lists its last state's.
"""

import asyncio
import contextlib
import functools
import os
from dataclasses import replace
from pathlib import Path

from cubenode.threads import finish, uninterrupted
from cubenode.vm import disk_layers, disks, memory_layers, page_map, pages, parts
from cubenode.vm.machine import Machine
from cubenode.vm.page_map import Extents, PageMap
from cubenode.vm.parts import Parts
from cubespec import sizes
from cubespec.resources import Resources
from cubespec.streams import StreamError

LISTING = "parts.json"
GUEST_SECONDS = 20


def last_state(folder: Path) -> Parts | None:
    try:
        return Parts.model_validate_json((folder / LISTING).read_bytes())
    except FileNotFoundError:
        return None


def _remember(folder: Path, state: Parts) -> None:
    (draft := (folder / LISTING).with_suffix(".draft")).touch(0o600)
    draft.write_text(state.model_dump_json())
    draft.replace(folder / LISTING)


def remove_files(folder: Path, *, but: frozenset[Path] = frozenset()) -> None:
    for path in {*folder.glob(f"{parts.PREFIX}*"), folder / "disk.qcow2", folder / LISTING} - but:
        path.unlink(missing_ok=True)


def blank_disk(path: Path, limits: Resources) -> Path:
    path.write_bytes(disks.blank_overlay(sizes.disk_size(limits)))
    return path


async def compact_disk(machine: Machine, limits: Resources) -> None:
    """While the VM runs. Its QEMU does the copying, since the host reads no disk that a VM wrote."""
    lengths = [it.stat().st_blocks * 512 for it in await machine.disk_chain()]
    kept = disk_layers.layers_to_keep(lengths)
    if disk_layers.may_be_mostly_dead(lengths):
        used = sizes.disk_size(limits)
        with contextlib.suppress(StreamError, TimeoutError):  # An old agent cannot say.
            async with asyncio.timeout(GUEST_SECONDS):
                said = (await machine.channel.call("disk_use")).get("used")
                used = min(used, said) if type(said) is int else used
                if disk_layers.is_mostly_dead(lengths, used):
                    await machine.channel.call("trim")
        kept = 0 if disk_layers.is_mostly_dead(lengths, used) else kept
    if kept < len(lengths) - 1:
        await machine.merge_disk(kept)


async def capture(machine: Machine, limits: Resources, *, durably: bool) -> Parts:
    """Stop the VM and save what it has changed. It can carry on, after `map_saved_memory`."""
    return await uninterrupted(_capture(machine, limits, durably))


async def _capture(machine: Machine, limits: Resources, durably: bool) -> Parts:
    folder = machine.domain.folder
    await machine.stand_still()
    sealed = await machine.disk_chain()
    top = await finish(blank_disk, parts.new_path(folder), limits)
    await machine.add_disk_layer(top)
    for layer in sealed:
        os.chown(layer, os.geteuid(), os.getegid())
        layer.chmod(0o444)
    devices = await machine.freeze()
    extents, memory, moved = await finish(functools.partial(_save_memory, machine, durably=durably))
    state = Parts(
        machine=parts.write_new(folder, parts.machine_part(extents, devices)),
        memory_layers=memory,
        disk_layers=sealed,
    )
    _remember(folder, state)
    # Only now, since a mapped page that the listing lacks would be left out of the next save.
    machine.unmapped = moved
    await finish(
        functools.partial(remove_files, folder, but=frozenset([*state.files, top, folder / LISTING]))
    )
    return state


def _save_memory(machine: Machine, *, durably: bool) -> tuple[Extents, list[Path], bytes]:
    folder, size = machine.domain.folder, machine.domain.memory
    before, layers = PageMap.empty(size // pages.PAGE), []
    if last := last_state(folder):
        before = PageMap.of(last.extents_and_devices()[0], last.layer_sizes, size // pages.PAGE)
        layers = last.memory_layers
    changed = pages.own_pages(machine.pid, machine.memory_address, size)
    plan = page_map.plan_save(before, changed, memory_layers.freed_pages(folder, size))
    written = {parts.new_path(folder): it for it in plan.written}
    try:
        memory_layers.write_layers(machine.pid, machine.memory_address, written, durably=durably)
    except BaseException:  # The disk may be full.
        for path in written:
            path.unlink(missing_ok=True)
        raise
    layers = [*(layers[it] for it in plan.kept), *written]
    return plan.after.extents(), layers, memory_layers.listed(plan.after.extents(plan.moved), layers)


async def map_saved_memory(machine: Machine) -> None:
    """Put the saved pages in place of the stopped VM's own, so that the next save finds only new changes.

    Their contents are the same, so a VM that misses this only has more to save.
    """
    listed, machine.unmapped = machine.unmapped, b""
    if listed and (marks := machine.domain.folder / memory_layers.FREED).exists():
        os.truncate(marks, 0)  # First, since a mapped page that is marked would be left out of the next save.
        await machine.map_layers(listed)


async def launch_from(machine: Machine, state: Parts, limits: Resources) -> None:
    """Start QEMU on the state's disk. Those files must be in the VM's folder."""
    machine.domain = replace(machine.domain, disk_layers=tuple(state.disk_layers))
    await finish(blank_disk, machine.domain.disk, limits)
    await machine.launch(boots=False, takeover=True)


async def run_from(machine: Machine, state: Parts) -> None:
    """No page is read before the guest touches it."""
    extents, devices = state.extents_and_devices()
    page_map.check(extents, state.layer_sizes, machine.domain.memory // pages.PAGE)
    _remember(machine.domain.folder, state)
    await machine.map_layers(memory_layers.listed(extents, state.memory_layers))
    await machine.run(devices)
