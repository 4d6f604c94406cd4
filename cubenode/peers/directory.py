"""What the control plane says of a project's names and addresses, remembered for a moment."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from cubenode.control_plane.control import ControlPlane, Unreachable
from cubenode.network.occupants import Occupant
from cubespec.peers import TICKET_SECONDS, Addresses, NameQuery, Route, RouteQuery

FRESH_SECONDS = 1
PATIENCE_SECONDS = 2  # After this, an older answer will do.
KEPT = 4096
# However its guests behave, a project asks about 100 questions a second through one node, and holds 32 waits.
AT_ONCE, SECONDS_EACH, WAITS_AT_ONCE = 2, 0.02, 32

T = TypeVar("T")


class Directory:
    def __init__(self, control: ControlPlane) -> None:
        self._control = control
        self._answers: dict[Hashable, tuple[float, Any]] = {}
        self._asking: dict[Hashable, asyncio.Task[Any]] = {}
        self._turns: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()

    async def addresses(self, caller: Occupant, name: str) -> Addresses | None:
        query = NameQuery(name=name)
        return await self._answer(caller, name, lambda: self._control.look_up(caller.order.id, query))

    async def route(self, caller: Occupant, address: str, *, waits: bool = False) -> Route | None:
        """With `waits`, it returns once a sandbox that is on its way back has changed, or after 10 s."""
        query = RouteQuery.model_validate({"address": address, "waits": waits})
        return await self._answer(
            caller, query.address, lambda: self._control.route(caller.order.id, query), waits
        )

    async def _answer(
        self, caller: Occupant, subject: Hashable, ask: Callable[[], Awaitable[T]], waits: bool = False
    ) -> T | None:
        """None if the control plane has not answered lately. Callers with equal rights share one."""
        spec = caller.order.spec
        project = spec.project_id or caller.order.id
        key = project, spec.private_network, subject
        at, kept = self._answers.get(key, (0.0, None))
        age = time.monotonic() - at
        known: T | None = kept if age < TICKET_SECONDS and not waits else None
        if known and age < FRESH_SECONDS:
            return known
        if not (asking := self._asking.get((key, waits))):
            asking = self._asking[key, waits] = asyncio.create_task(self._ask(project, key, ask, waits))
        await asyncio.wait([asking], timeout=PATIENCE_SECONDS if known else None)
        return (asking.result() if asking.done() else None) or known

    async def _ask(
        self, project: Hashable, key: Hashable, ask: Callable[[], Awaitable[T]], waits: bool
    ) -> T | None:
        turns = self._turns.setdefault(
            (project, waits), asyncio.Semaphore(WAITS_AT_ONCE if waits else AT_ONCE)
        )
        try:
            await turns.acquire()
            with contextlib.suppress(Unreachable):
                answer = await ask()
                self._answers.pop(key, None)
                self._answers[key] = time.monotonic(), answer
                if len(self._answers) > KEPT:
                    del self._answers[next(iter(self._answers))]
                return answer
            return None
        finally:
            del self._asking[key, waits]
            asyncio.get_running_loop().call_later(SECONDS_EACH, turns.release)
