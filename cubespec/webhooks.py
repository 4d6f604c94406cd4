"""What callers may ask of webhooks."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from cubespec.fields import Input, Line
from cubespec.kinds.webhook import EVENTS
from cubespec.placement import FrozenMap
from cubespec.placement.base import Labels, Name

MAX_URL = 2000


def _url(text: str) -> str:
    try:
        parts = urlsplit(text)
        is_whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if is_whole and text.isprintable() and " " not in text and str(parts.hostname).encode("idna"):
            return text
    except ValueError:
        pass
    raise ValueError("must look like https://example.org/hook")


def _event(name: str) -> str:
    if name not in EVENTS:
        raise ValueError(f"{name[:80]!r} is not one of {', '.join(EVENTS)}")
    return name


class NewWebhook(Input):
    """A URL that is sent a project's events."""

    name: Name
    project: Line | None = Field(default=None, description="By default, the token's.")
    url: Annotated[str, Field(max_length=MAX_URL), AfterValidator(_url)]
    events: Annotated[
        list[Annotated[str, AfterValidator(_event), Field(json_schema_extra={"enum": list(EVENTS)})]],
        Field(min_length=1, max_length=len(EVENTS)),
    ]
    selector: Labels = Field(default_factory=FrozenMap, description="Only for objects with these labels.")
    paused: bool = Field(default=False, description="Its deliveries wait meanwhile.")
