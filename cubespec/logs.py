"""Log lines, as text or as JSON. One that is about a sandbox has its id in the field `sandbox`."""

import contextlib
import json
import logging
import os
from contextvars import ContextVar
from datetime import UTC, datetime

VARIABLE = "CUBEWEB_LOG_FORMAT"
FIELDS = ("sandbox", "project", "node", "state", "reason", "generation")

# For a task that does nothing but look after one sandbox.
current_sandbox: ContextVar[str | None] = ContextVar("sandbox", default=None)


def is_structured() -> bool:
    return os.environ.get(VARIABLE, "").lower() == "json"


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            "sandbox": current_sandbox.get(),
            **{name: getattr(record, name) for name in FIELDS if hasattr(record, name)},
            "exception": self.formatException(record.exc_info) if record.exc_info else None,
        }
        return json.dumps(
            {name: value for name, value in line.items() if value not in (None, "")}, default=str
        )


def formatter() -> logging.Formatter:
    return JsonFormatter() if is_structured() else logging.Formatter()


def from_process(name: str, line: str) -> str:
    """A child's line as JSON, whether it was that already or not."""
    fields = {"time": datetime.now(UTC).isoformat(timespec="milliseconds"), "message": line}
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        fields |= json.loads(line) if line.startswith("{") else {}
    return json.dumps(fields | {"process": name})
