"""What the placement structures share."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, NoReturn, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticCustomError

from cubespec.labels import validate_key, validate_labels, validate_name, validate_value
from cubespec.limits import counted_first

MAX_ITEMS = 64
MAX_VALUES = 1024

T = TypeVar("T")


class FrozenMap(dict[str, T]):
    """A dictionary that cannot change, so that the structure holding it can be hashed."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenMap, (dict(self),)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("this mapping is frozen")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse


class Spec(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, data: Any) -> Any:
        """Name a misspelt field with a suggestion, and treat null as absent, as Kubernetes does."""
        if not isinstance(data, Mapping):
            return data
        fields = cls.__pydantic_fields__
        aliases = [field.alias or name for name, field in fields.items()]
        for key in data:
            if key not in aliases and key not in fields:
                context = {"field": str(key)[:80], "advice": advise(str(key), aliases)}
                raise PydanticCustomError("unknown_field", "unknown field '{field}'; {advice}", context)
        return {key: value for key, value in data.items() if value is not None}

    @field_validator("*")
    @classmethod
    def _without_nul(cls, value: Any) -> Any:
        """PostgreSQL stores none, and even an IPv6 address may hold one, in its zone."""
        for text in value if isinstance(value, tuple) else (value,):
            if isinstance(text, str) and "\0" in text:
                raise ValueError("must not hold a NUL character")
        return value


def resembling(word: str, choices: Iterable[str], likeness: float = 0.6) -> str | None:
    """The choice that `word` is most likely a misspelling of."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word[:100].lower(), by_lower_case, n=1, cutoff=likeness)
    return by_lower_case[close[0]] if close else None


def advise(word: str, choices: Collection[str]) -> str:
    """What to say after refusing `word`: the nearest choice, or all of them."""
    if meant := resembling(word, choices):
        return f"did you mean {meant}?"
    return f"expected one of {', '.join(sorted(choices))}"


def has_duplicates(items: Iterable[Hashable]) -> bool:
    listed = list(items)
    return len(set(listed)) < len(listed)


Items = Annotated[tuple[T, ...], Field(max_length=MAX_ITEMS), counted_first(MAX_ITEMS)]
Key = Annotated[str, AfterValidator(validate_key)]
Name = Annotated[str, AfterValidator(validate_name)]
Value = Annotated[str, AfterValidator(validate_value)]
Values = Annotated[tuple[Value, ...], Field(max_length=MAX_VALUES), counted_first(MAX_VALUES)]
Labels = Annotated[dict[str, str], AfterValidator(lambda labels: FrozenMap(validate_labels(labels)))]
PositiveInt32 = Annotated[int, Field(strict=True, ge=1, lt=2**31)]
