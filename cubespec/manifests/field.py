"""Typed access to a manifest, with errors that name the file, the line and the field."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from cubespec.labels import MAX_LABELS, validate_key, validate_value
from cubespec.limits import OverLimit, over_limit
from cubespec.manifests.errors import ManifestError, ManifestTooLarge
from cubespec.manifests.tree import Item
from cubespec.patterns import advice_for
from cubespec.placement.base import advise, resembling

T = TypeVar("T")
Location = tuple[int | str, ...]

_TRUE, _FALSE = ("true", "yes", "on", "y"), ("false", "no", "off", "n")
_INTEGER = re.compile(r"([+-]?(?:0|[1-9](?:_?[0-9]){0,18}))(?:\.0*)?(?:[eE]\+?([0-9]{1,2}))?")
_DECIMAL = re.compile(r"[0-9]{1,20}(\.[0-9]{0,30})?([eE][+-]?[0-9]{1,3})?")
_LABEL_MAPS = ("labels", "matchLabels", "nodeSelector")
_INT32 = 2**31 - 1
# Comparing spellings is slow, and a file may hold a million unknown fields.
_MAX_SPELL_CHECKS = 1000


class Field:
    """A place in a document, which may be empty. It is false when absent or null."""

    __slots__ = ("_item", "file", "line", "path", "warnings")

    def __init__(self, item: Item | None, file: str, line: int, path: str, warnings: list[str]) -> None:
        self._item, self.file, self.path, self.warnings = item, file, path, warnings
        self.line = item.line if item else line

    def __bool__(self) -> bool:
        return self._item is not None and not self._item.is_null

    def __getitem__(self, key: str) -> "Field":
        path = f"{self.path}.{key[:80]}" if self.path else key[:80]
        return Field(self._mapping().get(key), self.file, self.line, path, self.warnings)

    def __iter__(self) -> Iterator["Field"]:
        items: list[Item] = self._expect(list, "a list", [])
        for index, item in enumerate(items):
            yield Field(item, self.file, self.line, f"{self.path}[{index}]", self.warnings)

    @property
    def is_list(self) -> bool:
        return self._item is not None and isinstance(self._item.value, list)

    @property
    def is_set(self) -> bool:
        """Whether it says more than leaving it out would."""
        return bool(self._item and self and self._item.value not in ("", "false", [], {}))

    def entries(self) -> dict[str, "Field"]:
        """Without those that are null, which means "not set"."""
        return {key: self[key] for key, item in self._mapping().items() if not item.is_null}

    def _text_entries(self) -> dict[str, "Field"]:
        """A key with nothing after it has the empty text."""
        return {key: self[key] for key, item in self._mapping().items() if not (item.is_null and item.value)}

    def as_root(self) -> "Field":
        return Field(self._item, self.file, self.line, "", self.warnings)

    def error(self, problem: str) -> ManifestError:
        return ManifestError(problem, self.file, self.line, self.path)

    def warn(self, problem: str) -> None:
        self.warnings.append(str(self.error(problem)))

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Report a ValueError from the block as this field's."""
        try:
            yield
        except ManifestError:
            raise
        except ValueError as error:
            raise self.error(str(error)) from None

    def required(self) -> "Field":
        if not self:
            raise self.error("is required")
        return self

    def text(self, default: str = "") -> str:
        """The scalar exactly as it was typed."""
        return self._expect(str, "a single value", default)

    def literal(self) -> str:
        """As `text`, for a place where a bare `null` is more likely meant as a word."""
        if self._item and self._item.is_null and self._item.value:
            raise self.error(f'write "{self._item.value}" in quotes for that word, or "" for no value')
        return self.text()

    def words(self) -> list[str]:
        return [word.literal() for word in self]

    def texts(self) -> dict[str, str]:
        return {key: field.literal() for key, field in self._text_entries().items()}

    def parsed(self, parse: Callable[[str], T]) -> T:
        text = self.required().text()
        try:
            return parse(text)
        except ValueError as error:
            raise self.error(str(error)) from None

    def choice(self, choices: Collection[str], default: str) -> str:
        if (text := self.text() or default) not in choices:
            raise self.error(f"{text[:80]!r} is not known; {advise(text, choices)}")
        return text

    def integer(self, default: int = 0, *, low: int = -_INT32 - 1, high: int = _INT32) -> int:
        if not self:
            return default
        if not (match := _INTEGER.fullmatch(self.text())):
            raise self.error(f"{self.text()[:80]!r} is not a whole number without leading zeros")
        number: int = int(match[1]) * 10 ** int(match[2] or 0)
        if not low <= number <= high:
            raise self.error(f"must be from {low} to {high}")
        return number

    def number(self) -> float:
        if not _DECIMAL.fullmatch(self.text()):
            raise self.error(f"{self.text()[:80]!r} is not a number")
        return float(self.text())

    def share(self) -> int | str:
        """A count, or a percentage."""
        return self.text() if self.text().endswith("%") else self.integer(low=0)

    def boolean(self) -> bool:
        if (text := self.text("false").lower()) not in _TRUE + _FALSE:
            raise self.error(f"{self.text()[:80]!r} is neither true nor false")
        return text in _TRUE

    def timestamp(self) -> float | None:
        if not self:
            return None
        moment = self.parsed(datetime.fromisoformat)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()

    def labels(self) -> dict[str, str]:
        if len(self._mapping()) > MAX_LABELS:
            raise self.too_large(f"at most {MAX_LABELS} labels are allowed")
        labels = {}
        for key, field in self._text_entries().items():
            value = field.literal()
            try:
                labels[validate_key(key)] = validate_value(value)
            except ValueError as error:
                raise (field.too_large if isinstance(error, OverLimit) else field.error)(str(error)) from None
        return labels

    def model(self, annotation: Any, resolved: Mapping[Location, object] | None = None) -> Any:
        """Validate against a pydantic type. Scalars go in as text, and as numbers where it wants those."""
        data = self._data()
        for location, value in (resolved or {}).items():
            _put(data, location, value)
        try:
            return _adapter(annotation).validate_python(data, by_name=False)
        except ValidationError as first_try:
            for problem in first_try.errors():
                if problem["type"] in ("int_type", "string_type") and problem["loc"]:
                    field = self.descend(problem["loc"])
                    wide = problem["type"] == "int_type"
                    value = (
                        field.required().integer(low=-(2**63), high=2**63 - 1) if wide else field.literal()
                    )
                    _put(data, problem["loc"], value)
        try:
            return _adapter(annotation).validate_python(data, by_name=False)
        except ValidationError as error:
            raise self.translate(min(error.errors(), key=lambda each: each["type"] == "missing")) from None

    def expect_keys(self, known: Collection[str], *, strict: bool = False) -> "Field":
        """Refuse what looks like a slip. Anything else may be from a newer Kubernetes, and gets a warning."""
        for key in self._mapping():
            if key not in known:
                if strict or (len(self.warnings) < _MAX_SPELL_CHECKS and resembling(key, known, 0.8)):
                    raise self[key].error(f"unknown field; {advise(key, known)}")
                self[key].warn("unknown field, ignored")
        return self

    def _mapping(self) -> dict[str, Item]:
        return self._expect(dict, "a mapping", {})

    def _expect(self, kind: type, described: str, default: T) -> T:
        item = self._item
        if item is None or item.is_null:
            return default
        if not isinstance(item.value, kind):
            found = {list: "a list", dict: "a mapping"}.get(type(item.value)) or repr(item.value)[:80]
            raise self.error(f"expected {described}, found {found}")
        return item.value  # type: ignore[return-value]

    def _data(self) -> Any:
        return _to_data(self._item) if self._item else None

    def descend(self, location: Location) -> "Field":
        field = self
        for step in location:
            if isinstance(step, int) and field.is_list:
                field = list(field)[step]
            elif isinstance(step, str) and field._item and isinstance(field._item.value, dict):
                field = field[step]
        return field

    def too_large(self, problem: str) -> ManifestError:
        error = self.error(problem)
        return ManifestTooLarge(problem, error.file, error.line, error.field)

    def translate(self, problem: ErrorDetails) -> ManifestError:
        """One of pydantic's, whose location starts here."""
        field, context = self.descend(problem["loc"]), problem.get("ctx", {})
        if excess := over_limit(problem):
            return field.too_large(excess)
        match problem["type"]:
            case "unknown_field":
                return field[context["field"]].error(f"unknown field; {context['advice']}")
            case "extra_forbidden":
                return field.error("unknown field")
            case "missing":
                return field.error("is required")
            case "tuple_type":
                return field.error("expected a list")
            case "model_type" | "dict_type":
                return field.error("expected a mapping")
        text = advice_for(problem) or problem["msg"]
        return field.error(text.removeprefix("Value error, ").replace("Input should", "should"))


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)


def _to_data(item: Item, *, is_labels: bool = False) -> Any:
    if isinstance(item.value, dict):
        return {
            key: _to_data(value, is_labels=key in _LABEL_MAPS)
            for key, value in item.value.items()
            if not value.is_null or (is_labels and not value.value)
        }
    if isinstance(item.value, list):
        return [_to_data(value) for value in item.value]
    return None if item.is_null else item.value


def _put(data: Any, location: Location, value: object) -> None:
    for step in location[:-1]:
        data = data[step]
    data[location[-1]] = value
