"""Whom the present request is charged to: that decides which threads run it, and bounds how many are open."""

import threading
from collections import Counter, OrderedDict
from collections.abc import Hashable
from concurrent.futures import Executor
from contextvars import ContextVar
from typing import NamedTuple

from django.conf import settings
from starlette.types import Scope

from apps.common.errors import Refusal
from apps.common.threads import FairPool

REMEMBERED = 50_000
# The SDK names a guest's user in `Authorization`, which is then the same for all tenants.
CREDENTIALS = (
    b"x-api-key",
    b"x-access-token",
    b"cubeweb-token",
    b"e2b-traffic-access-token",
    b"authorization",
    b"cookie",
)
HEALTH_PATHS = ("/healthz", "/readyz")

# Each pool has its part of the database's connections, so nodes never wait for one that a tenant holds.
_connections = settings.DATABASE_CONNECTIONS
TENANTS = FairPool("tenants", _connections * 6 // 10, each=_connections // 5)
NODES = FairPool("nodes", _connections // 4, each=_connections * 3 // 20)
HEALTH = FairPool("health", 1, each=1)
# These wait for the store, and give their connection back first.
STORE = FairPool("store", 32, each=8)


class Account(NamedTuple):
    kind: str  # "project", "ports", "user" or "node".
    key: int


_lock = threading.Lock()
_open: Counter[Account] = Counter()
_last_charged: OrderedDict[Hashable, Account] = OrderedDict()  # By credentials.


class Caller:
    """One request or socket, from its first byte to its last."""

    __slots__ = ("_account", "_has_ended", "address", "credentials", "pool")

    def __init__(self, scope: Scope) -> None:
        headers, path = dict(scope["headers"]), "" if "port_of" in scope else scope["path"]
        self.address: str | None = client[0] if (client := scope.get("client")) else None
        self.credentials = next((hash(headers[it]) for it in CREDENTIALS if it in headers), self.address)
        self.pool = HEALTH if path in HEALTH_PATHS else NODES if path.startswith("/node/") else TENANTS
        self._account: Account | None = None
        self._has_ended = False

    @property
    def key(self) -> Hashable:
        """Until credentials have been checked once, they share with all other strangers at their address."""
        return self._account or _last_charged.get(self.credentials, self.address)

    def charge(self, account: Account) -> None:
        with _lock:
            if self._account or self._has_ended:
                return
            if self.credentials != self.address:
                _last_charged.pop(self.credentials, None)
                _last_charged[self.credentials] = account
                if len(_last_charged) > REMEMBERED:
                    _last_charged.popitem(last=False)
            if _open[account] >= settings.MOST_OPEN:
                whose = "This project's ports have" if account.kind == "ports" else f"This {account.kind} has"
                message = f"{whose} {settings.MOST_OPEN} requests and sockets open, which is the limit."
                raise Refusal(f"{message} Close some first.", code="too_many_open", status=429)
            _open[account] += 1
            self._account = account

    def end(self) -> None:
        with _lock:
            self._has_ended = True
            if self._account:
                _open[self._account] -= 1


current: ContextVar[Caller | None] = ContextVar("caller", default=None)


def charge(kind: str, key: int) -> None:
    """Count the present request against an account, or refuse it. The first call of a request decides."""
    if caller := current.get():
        caller.charge(Account(kind, key))


def open_now() -> int:
    with _lock:
        return _open.total()


def threads(pool: FairPool | None = None) -> Executor:
    """The present caller's share of a pool. By default, of the pool that its route belongs to."""
    if caller := current.get():
        return (pool or caller.pool).share_of(caller.key)
    return (pool or TENANTS).share_of("the cluster")
