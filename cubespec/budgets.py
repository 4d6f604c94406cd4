"""What callers may ask of a disruption budget."""

import re
from typing import Annotated, Self

from pydantic import Field, StrictInt, model_validator

from cubespec.fields import Input, Line
from cubespec.placement import LabelSelector
from cubespec.placement.base import Name

Share = Annotated[StrictInt, Field(lt=2**31)] | Annotated[str, Field(max_length=8)] | None


def scaled(amount: int | str, total: int) -> int:
    if type(amount) is int and amount >= 0:
        return amount
    if isinstance(amount, str) and re.fullmatch(r"(100|[0-9]{1,2})%", amount):
        return -(-int(amount[:-1]) * total // 100)
    raise ValueError(f"{amount!r} is neither a count nor a percentage from 0% to 100%")


class NewBudget(Input):
    name: Name
    project: Line | None = None
    selector: LabelSelector
    min_available: Share = Field(default=None, description='A count, or a share such as "50%".')
    max_unavailable: Share = Field(default=None, description='A count, or a share such as "50%".')

    @model_validator(mode="after")
    def _one_bound(self) -> Self:
        if (self.min_available is None) == (self.max_unavailable is None):
            raise ValueError("give either min_available or max_unavailable")
        for amount in (self.min_available, self.max_unavailable):
            if amount is not None:
                scaled(amount, 0)
        return self
