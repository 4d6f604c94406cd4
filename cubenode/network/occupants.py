"""The sandbox in a slot, as the node's name server and relays know it. None of this is stored."""

import asyncio
import resource
import ssl
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import ClassVar

from cubenode.network.addresses import Slot
from cubenode.network.guests import Guest
from cubespec.messages import KEPT_HOSTS, Contact, Order
from cubespec.values import Injection, Values

MAX_RELAYED = 1024  # Connections of one guest, each way.
NAMES_KEPT = 512
REPORTED_AGAIN_SECONDS = 60


@dataclass(eq=False)
class Occupant:
    _all_relayed: ClassVar[int] = 0

    order: Order
    slot: Slot
    guest: Guest
    is_running: Callable[[], bool]
    injections: list[Injection] = field(default_factory=list)
    context: ssl.SSLContext | None = None  # For the hosts of its rules.
    has_values: asyncio.Event = field(default_factory=asyncio.Event)
    # For each relayed connection to the outside, whether its policy still allows it.
    permissions: dict[asyncio.Task[None], Callable[[], bool]] = field(default_factory=dict)
    note_use: Callable[[], None] = lambda: None
    _relayed: dict[str, set[asyncio.Task[None]]] = field(default_factory=dict)
    _names: dict[str, str] = field(default_factory=dict)
    _contacts: dict[Contact, float | None] = field(default_factory=dict)  # When each was reported.

    def take(self, values: Values) -> None:
        if values.identity:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.set_alpn_protocols(["http/1.1"])
            with values.identity.as_file() as path:
                context.load_cert_chain(path)
            self.context = context
        self.injections = values.injections
        self.has_values.set()

    def relay(self, way: str, work: Coroutine[None, None, None]) -> asyncio.Task[None] | None:
        """Run it until the sandbox leaves. None if this guest, or all together, have too many connections."""
        self.note_use()
        own = self._relayed.setdefault(way, set())
        if (
            len(own) >= MAX_RELAYED
            or 4 * Occupant._all_relayed >= resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        ):
            work.close()
            return None

        def forget(task: asyncio.Task[None]) -> None:
            own.discard(task)
            self.permissions.pop(task, None)
            Occupant._all_relayed -= 1

        own.add(task := asyncio.create_task(work))
        Occupant._all_relayed += 1
        task.add_done_callback(forget)
        return task

    def cut(self, *, only_forbidden: bool = False) -> None:
        for task in (it for tasks in self._relayed.values() for it in tasks):
            if (
                not only_forbidden
                or self.guest.policy.offline
                or not self.permissions.get(task, lambda: True)()
            ):
                task.cancel()

    def learn_name(self, name: str, addresses: list[str]) -> None:
        self._names = dict(list((self._names | dict.fromkeys(addresses, name)).items())[-NAMES_KEPT:])

    def note(self, host: str, *, is_refused: bool) -> None:
        contact = Contact(host=self._names.get(host, host)[:253], is_refused=is_refused)
        reported = self._contacts.pop(contact, None)
        is_recent = reported is not None and time.monotonic() - reported < REPORTED_AGAIN_SECONDS
        self._contacts[contact] = reported if is_recent else None
        if len(self._contacts) > KEPT_HOSTS:
            del self._contacts[next(iter(self._contacts))]

    def new_contacts(self) -> list[Contact]:
        new = [it for it, reported in self._contacts.items() if reported is None]
        self._contacts |= dict.fromkeys(new, time.monotonic())
        return new
