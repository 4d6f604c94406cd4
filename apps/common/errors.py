"""Why an action refuses. Each surface turns these into its own kind of answer."""

import logging
from typing import TypeVar

from django.db import Error as DatabaseFault
from django.db import InterfaceError, OperationalError
from pydantic import BaseModel, ValidationError

from cubespec.limits import OverLimit, over_limit
from cubespec.patterns import advice_for
from cubespec.streams import StreamError

Model = TypeVar("Model", bound=BaseModel)

log = logging.getLogger(__name__)

STATUS_OF_CODE = {
    "invalid": 400,
    "command_not_found": 400,
    "cannot_execute": 400,
    "not_found": 404,
    "exists": 409,
    "not_running": 409,
    "paused": 409,
    "too_large": 413,
    "busy": 429,
    "unavailable": 503,
    "no_answer": 504,
    "port_closed": 502,
    "disk_full": 507,
}


class Refusal(Exception):
    status = 400
    code = "invalid"

    def __init__(self, message: str, *, code: str = "", status: int = 0) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.code
        self.status = status or self.status
        self.fields: dict[str, str] = {}

    def as_json(self) -> dict[str, object]:
        return {"code": self.code, "message": self.message, "fields": self.fields}


class Invalid(Refusal):
    def __init__(self, fields: dict[str, str]) -> None:
        super().__init__("; ".join(f"{name}: {text}" if name else text for name, text in fields.items()))
        self.fields = fields


class TooLarge(Invalid):
    status, code = 413, "too_large"


class Forbidden(Refusal):
    status, code = 403, "forbidden"


class Missing(Refusal):
    status, code = 404, "not_found"


class Conflict(Refusal):
    status, code = 409, "conflict"


class Unavailable(Refusal):
    status, code = 503, "unavailable"


# The database is down, or has undone a transaction to end a deadlock.
DATABASE_TROUBLE = (OperationalError, InterfaceError)


def refusal_of(field: str, error: ValueError) -> Invalid:
    return (TooLarge if isinstance(error, OverLimit) else Invalid)({field: str(error)})


def refusal_for(error: Refusal | StreamError | DatabaseFault) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if not isinstance(error, StreamError):
        log.warning("The database failed: %s", error)
        return Unavailable("The cluster's database is not answering. Try again.")
    return Refusal(error.message, code=error.code, status=STATUS_OF_CODE.get(error.code, 502))


def parse(model: type[Model], data: object) -> Model:
    """Validate a caller's data, naming each field that is wrong."""
    if not isinstance(data, dict):
        raise Invalid({"": "The body must be a JSON object."})
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = error.errors(include_url=False)[:10]
    fields: dict[str, str] = {}
    for problem in problems:
        text = over_limit(problem) or advice_for(problem) or problem["msg"]
        text = "unknown field" if problem["type"] == "extra_forbidden" else text
        path = ".".join(str(part)[:80] for part in problem["loc"])
        fields.setdefault(path, text.removeprefix("Value error, "))
    raise (TooLarge if any(map(over_limit, problems)) else Invalid)(fields)
