"""A stateful set's next step, by Kubernetes' rules. It reads no database."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Replica:
    updated: bool
    available: bool
    leaving: bool = False
    ended: bool = False
    is_stuck: bool = False  # It is not ready, and not because it was evicted.


@dataclass
class Step:
    """By the replicas' numbers."""

    add: list[int] = field(default_factory=list)
    remove: list[int] = field(default_factory=list)


def next_step(
    replicas: Mapping[int, Replica], count: int, *, in_order: bool, replaced_from: int | None
) -> Step:
    """Replicas are added upwards. They are removed downwards, and replaced down to `replaced_from`."""

    def is_outdated(number: int) -> bool:
        return replaced_from is not None and number >= replaced_from and not replicas[number].updated

    step = Step()
    for number in range(count):
        if not (replica := replicas.get(number)):
            step.add.append(number)
        # Kubernetes would wait for ever for a broken replica, also after its manifest is corrected.
        elif not replica.leaving and (replica.ended or (is_outdated(number) and replica.is_stuck)):
            step.remove.append(number)
        if in_order and not (replica and replica.available):
            return step
    surplus = sorted((it for it in replicas if it >= count), reverse=True)
    step.remove += [it for it in (surplus[:1] if in_order else surplus) if not replicas[it].leaving]
    if not surplus and len(replicas) == count and all(it.available for it in replicas.values()):
        step.remove += sorted(filter(is_outdated, replicas))[-1:]
    return step
