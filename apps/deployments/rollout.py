"""A deployment's next step: plain data in, a decision out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Replica:
    id: str
    updated: bool = True
    available: bool = False
    node: int | None = None
    ready: bool = False
    created: float = 0


@dataclass(frozen=True)
class Bounds:
    wanted: int
    surge: int
    unavailable: int
    recreate: bool = False
    paused: bool = False


@dataclass(frozen=True)
class Step:
    add: int
    remove: list[Replica]


def resolve(wanted: int, max_surge: int | str, max_unavailable: int | str) -> tuple[int, int]:
    """As counts. A share of surge rounds up and one of unavailability down, but one of them must give."""
    surge = max_surge if isinstance(max_surge, int) else -(-wanted * int(max_surge[:-1]) // 100)
    unavailable = (
        max_unavailable if isinstance(max_unavailable, int) else wanted * int(max_unavailable[:-1]) // 100
    )
    return surge, min(wanted, unavailable if surge or unavailable else 1)


def _least_useful_first(replicas: Sequence[Replica]) -> list[Replica]:
    """Among equals, from whichever node then has the most, and the newest there."""
    ahead: Counter[int | None] = Counter()
    crowding = {}
    for replica in sorted(replicas, key=lambda it: (not it.available, it.created)):
        crowding[replica.id] = ahead[replica.node]
        ahead[replica.node] += 1
    return sorted(
        replicas, key=lambda it: (it.node is not None, it.ready, it.available, -crowding[it.id], -it.created)
    )


def next_step(bounds: Bounds, replicas: Sequence[Replica], leaving: int) -> Step:
    """`leaving` counts the outdated replicas that still terminate. They hold room, so they are surge."""
    ranked = _least_useful_first(replicas)
    new, old = [it for it in ranked if it.updated], [it for it in ranked if not it.updated]
    surplus, missing = new[: max(0, len(new) - bounds.wanted)], max(0, bounds.wanted - len(new))
    if not old and not leaving:
        return Step(missing, surplus)
    if bounds.paused:
        allowed = bounds.wanted + (bounds.surge if bounds.wanted else 0)
        return Step(max(0, bounds.wanted - len(ranked)), ranked[: max(0, len(ranked) - allowed)])
    if bounds.recreate:
        return Step(0, surplus + old)

    add = max(0, min(missing, bounds.wanted + bounds.surge - len(ranked) - leaving))
    needed = bounds.wanted - bounds.unavailable
    new_available = sum(it.available for it in new[len(surplus) :])
    # An outdated one that is not available yet stays while it may be needed: the new ones may never be.
    return Step(add, surplus + old[: max(0, len(old) + new_available - needed)])
