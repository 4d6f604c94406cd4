"""What the control plane records of a sandbox's saved memory and disk."""

from dataclasses import dataclass, replace
from typing import Any, Self

from pydantic import TypeAdapter

from cubespec.messages import StoredState

STORED_STATE: TypeAdapter[StoredState] = TypeAdapter(StoredState)


@dataclass(frozen=True)
class Saved:
    """The column `saved_state` of a sandbox or a snapshot, which is empty if nothing is saved."""

    state: dict[str, Any]  # A `StoredState`, which only nodes look into.
    platform: str
    node: str  # Where it was saved.
    bytes: int  # Without what it shares with its template.
    generation: int | None = None  # Of the sandbox's placement that saved it. None if it is a snapshot's.
    from_disk: bool = False  # It is to boot from the disk, without the memory.
    held: str | None = None  # The name of its `HeldState`. Then `state` has only the platform.
    taken_at: float | None = None  # Of a checkpoint, in seconds since the epoch.

    @property
    def digests(self) -> set[str]:
        if self.held:
            return set()
        state = STORED_STATE.validate_python(self.state)
        return state.own_digests | state.base.digests

    @classmethod
    def read(cls, stored: dict[str, Any]) -> Self | None:
        return cls(**stored) if stored else None

    def stored(self, **changes: Any) -> dict[str, Any]:
        fields = vars(replace(self, **changes))
        return {name: value for name, value in fields.items() if value is not None and value is not False}
