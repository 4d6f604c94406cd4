"""Taints keep sandboxes off a node; tolerations let some through."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from cubespec.labels import validate_key
from cubespec.placement.base import Items, Key, Spec, Value, has_duplicates

Effect = Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]


class Taint(Spec):
    key: Key
    value: Value = ""
    effect: Effect
    time_added: datetime | None = None

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


class Toleration(Spec):
    """An empty key or effect stands for all of them."""

    key: str = ""
    operator: Literal["Equal", "Exists", ""] = "Equal"
    value: Value = ""
    effect: Literal[Effect, ""] = ""
    toleration_seconds: Annotated[int, Field(strict=True, ge=-(2**63), lt=2**63)] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.key:
            validate_key(self.key)
        elif self.operator != "Exists":
            raise ValueError("a toleration with no key needs operator Exists, and then tolerates every taint")
        if self.operator == "Exists" and self.value:
            raise ValueError("operator Exists takes no value")
        if self.toleration_seconds is not None and self.effect != "NoExecute":
            raise ValueError("tolerationSeconds needs effect NoExecute")
        return self

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self.value == taint.value)
        )


def _distinct(taints: tuple[Taint, ...]) -> tuple[Taint, ...]:
    if has_duplicates((taint.key, taint.effect) for taint in taints):
        raise ValueError("two taints have the same key and effect")
    return taints


Taints = Annotated[Items[Taint], AfterValidator(_distinct)]
Tolerations = Items[Toleration]
