"""The types of fields that requests share, and the base of every request."""

import contextlib
import itertools
import json
import posixpath
import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    WithJsonSchema,
    model_validator,
)

from cubespec import sizes
from cubespec.durations import parse_duration
from cubespec.labels import validate_name
from cubespec.limits import OverLimit
from cubespec.patterns import matching
from cubespec.placement.base import advise
from cubespec.quantity import format_bytes, parse_bytes
from cubespec.resources import DISK, Resources, format_resources, parse_resources

MAX_ANNOTATION_BYTES = 256 << 10
MAX_OUTPUTS = 16
MAX_SECONDS = 10 * 365 * 86400
TAG = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}"


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    return text


def _valid_env(env: dict[str, str]) -> dict[str, str]:
    for name in env:
        if not re.fullmatch(r"[^=\0]+", name):
            raise ValueError(f"{name[:80]!r} cannot be the name of a variable")
    return env


def _words(command: object) -> object:
    if isinstance(command, str):
        raise ValueError('give a list of words, such as ["sh", "-c", "echo hello"]')
    return command


def _parse_resources(value: Any) -> Resources:
    return parse_resources(value, new_sandbox=True)


def _volume_size(value: Any) -> int:
    size = parse_bytes(value)
    if not sizes.SMALLEST_VOLUME <= size <= sizes.LARGEST[DISK]:
        raise ValueError(
            f"must be from {format_bytes(sizes.SMALLEST_VOLUME)} to {format_bytes(sizes.LARGEST[DISK])}"
        )
    return size


def _valid_annotations(annotations: dict[str, str]) -> dict[str, str]:
    if len(json.dumps(annotations, ensure_ascii=False).encode(errors="replace")) > MAX_ANNOTATION_BYTES:
        raise OverLimit(f"may hold at most {MAX_ANNOTATION_BYTES} bytes")
    return annotations


def _absolute_path(path: str) -> str:
    if not path.startswith("/") or (path := "/" + posixpath.normpath(path).lstrip("/")) == "/":
        raise ValueError("must be an absolute path other than /")
    return path


def _template_name(name: str) -> str:
    """The E2B SDK's names may have underscores too."""
    with contextlib.suppress(ValueError):
        validate_name(name.replace("_", "x"))
        return name
    return validate_name(name)


def _template_reference(reference: str) -> str:
    name, colon, version = reference.partition(":")
    if colon and not re.fullmatch(TAG, version):
        raise ValueError("write NAME, NAME:3 for a version, or NAME:TAG")
    return _template_name(name) + colon + version


def _listed(paths: object) -> object:
    """An annotation has them in one text."""
    return [it.strip() for it in re.split(r"[,\n]", paths) if it.strip()] if isinstance(paths, str) else paths


def _apart(paths: list[str]) -> list[str]:
    for outer, inner in itertools.permutations(paths, 2):
        if f"{inner}/".startswith(f"{outer}/"):
            raise ValueError(f"{inner[:80]} is already saved with {outer[:80]}")
    return paths


def _inner_path(path: str) -> str:
    if path.startswith("/") or ".." in path.split("/"):
        raise ValueError("must be a relative path without ..")
    return path


Text = Annotated[str, AfterValidator(_without_nul)]
Line = Annotated[str, Field(min_length=1, max_length=4096), AfterValidator(_without_nul)]
SnapshotName = Annotated[
    str,
    matching(
        r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,252}$",
        "use up to 253 letters, digits, dots, dashes and underscores, and begin with a letter or a digit",
    ),
]
AbsolutePath = Annotated[Line, AfterValidator(_absolute_path)]
PortName = Annotated[str, matching(r"^[^\x00]{1,63}$", "use 1 to 63 characters")]
TemplateName = Annotated[str, AfterValidator(_template_name)]
TemplateReference = Annotated[str, AfterValidator(_template_reference)]
Env = Annotated[dict[str, Text], AfterValidator(_valid_env)]
Annotations = Annotated[dict[Line, Text], AfterValidator(_valid_annotations)]
Command = Annotated[list[Text], BeforeValidator(_words)]
OutputPaths = Annotated[
    list[AbsolutePath], Field(max_length=MAX_OUTPUTS), AfterValidator(_apart), BeforeValidator(_listed)
]
Seconds = Annotated[float, Field(strict=True, gt=0, le=MAX_SECONDS, allow_inf_nan=False)]
Period = Annotated[
    float,
    Field(strict=True, ge=1, le=MAX_SECONDS, allow_inf_nan=False),
    BeforeValidator(lambda value: parse_duration(value) if isinstance(value, str) else value),
    WithJsonSchema({"type": ["number", "string"], "examples": ["5m"]}),
]
InnerPath = Annotated[Text, Field(max_length=1024), AfterValidator(_inner_path)]
Quantities = Annotated[
    Resources,
    BeforeValidator(_parse_resources),
    PlainSerializer(format_resources, when_used="json"),
    WithJsonSchema(
        {
            "type": "object",
            "additionalProperties": {"type": ["string", "number"]},
            "examples": [{"cpu": "500m", "memory": "1Gi", "disk": "4Gi"}],
        }
    ),
]
VolumeSize = Annotated[
    int,
    BeforeValidator(_volume_size),
    PlainSerializer(format_bytes, when_used="json"),
    WithJsonSchema({"type": ["string", "number"], "examples": ["10Gi"]}),
]
NodeQuantities = Annotated[
    Resources,
    BeforeValidator(lambda value: parse_resources(value)),
    PlainSerializer(format_resources, when_used="json"),
    WithJsonSchema({"type": "object", "additionalProperties": {"type": ["string", "number"]}}),
]


class Input(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _name_misspelt_fields(cls, data: Any) -> Any:
        for key in data if isinstance(data, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown field {str(key)[:80]!r}; {advise(str(key), cls.model_fields)}")
        return data
