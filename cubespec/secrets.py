"""What callers may ask of secrets and config maps."""

import base64
from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from cubespec.fields import Annotations, Input, Line
from cubespec.limits import OverLimit
from cubespec.placement import FrozenMap
from cubespec.placement.base import Labels
from cubespec.requests import LabelChange
from cubespec.sources import Key, ObjectName

MAX_BYTES = 1 << 20
MAX_KEYS = 1000


def _utf_8(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:  # Its message would quote the value.
        raise ValueError("is not valid Unicode") from None
    return text


def _base64(text: str) -> str:
    """Kubernetes takes line breaks in it too."""
    try:
        return base64.b64encode(base64.b64decode("".join(text.split()), validate=True)).decode()
    except ValueError:
        raise ValueError("is not base64") from None


Plain = Annotated[str, AfterValidator(_utf_8)]
Binary = Annotated[str, AfterValidator(_base64)]


def check_size(contents: Mapping[str, bytes]) -> None:
    if len(contents) > MAX_KEYS or sum(map(len, contents.values())) > MAX_BYTES:
        raise OverLimit(f"may hold at most {MAX_KEYS:,} keys and {MAX_BYTES >> 20} MiB")


class NewConfigMap(Input):
    name: ObjectName
    project: Line | None = Field(default=None, description="By default, the token's.")
    labels: Labels = Field(default_factory=FrozenMap)
    annotations: Annotations = Field(default_factory=dict)
    values: dict[Key, Plain] | None = Field(default=None, repr=False, description="By key, as text.")
    binary_values: dict[Key, Binary] | None = Field(
        default=None, repr=False, description="By key, in base64."
    )
    immutable: bool = Field(default=False, description="Its values can no longer be changed.")

    @property
    def contents(self) -> dict[str, bytes] | None:
        """A key that is given in both ways has its text."""
        binary = {key: base64.b64decode(it) for key, it in (self.binary_values or {}).items()}
        return binary | {key: it.encode() for key, it in (self.values or {}).items()}

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        check_size(self.contents or {})
        return self


class NewSecret(NewConfigMap):
    """No answer shows its values. With neither `values` nor `binary_values`, it keeps those that it has."""

    @property
    def contents(self) -> dict[str, bytes] | None:
        return None if self.values is None and self.binary_values is None else super().contents


class ValueChange(LabelChange):
    values: dict[Key, Plain | None] = Field(
        default_factory=dict, repr=False, description="Values to set; null removes one, and the others stay."
    )

    def applied_to(self, contents: Mapping[str, bytes]) -> dict[str, bytes]:
        kept = {key: it for key, it in contents.items() if key not in self.values}
        return kept | {key: it.encode() for key, it in self.values.items() if it is not None}
