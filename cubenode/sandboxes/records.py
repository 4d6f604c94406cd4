"""A sandbox's `record.json`: all that a restarted worker needs to carry on."""

import contextlib
import json
import shutil
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from cubenode import layout
from cubenode.errors import NodeError
from cubenode.network import Guest, Slot
from cubenode.sandboxes.meter import Meter
from cubespec.messages import Order, Report

FORMAT = 4


class Record(BaseModel):
    format: int = FORMAT
    order: Order
    spare: str | None = None  # The name of its domain, if that came from a pool.
    slot: int | None = None
    network: Guest = Guest()
    snapshot: Path | None = None
    report: Report | None = None
    is_acknowledged: bool = False  # The control plane knows that it started.
    saved: Report | None = None  # While this is set, the VM stands at a state that is durable.
    meter: Meter | None = None  # None for a VM that an earlier version started, or that has not run yet.

    @property
    def folder(self) -> Path:
        return layout.SANDBOXES / self.order.id

    def save(self) -> None:
        draft = self.folder / "record.draft"
        draft.touch(0o600)
        draft.write_text(self.model_dump_json())
        draft.replace(self.folder / "record.json")

    def save_if_possible(self) -> None:
        """For when carrying on matters more than a record on a full disk."""
        with contextlib.suppress(OSError):
            self.save()


def stored_records() -> list[Record]:
    """The records that an earlier worker left. A folder without one never had a VM."""
    records = []
    for folder in layout.SANDBOXES.iterdir():
        try:
            stored = json.loads((folder / "record.json").read_bytes())
            if stored["format"] > FORMAT:
                raise NodeError(f"Sandbox {folder.name} was stored by a newer CubeWeb. Upgrade this node.")
            records.append(Record.model_validate(stored))
        except (FileNotFoundError, ValueError):
            shutil.rmtree(folder)
    return records


def guests_of(records: Iterable[Record]) -> dict[Slot, Guest]:
    return {Slot(record.slot): record.network for record in records if record.slot}
