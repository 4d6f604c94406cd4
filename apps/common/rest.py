"""How the REST API reads bodies, pages lists and words its errors."""

import json
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import IO, Any, TypeVar

from django.core.exceptions import ValidationError
from django.db import DataError
from django.http import Http404, HttpRequest
from django.http.response import HttpResponseBase
from rest_framework import exceptions
from rest_framework.negotiation import BaseContentNegotiation
from rest_framework.pagination import CursorPagination
from rest_framework.parsers import BaseParser
from rest_framework.renderers import BaseRenderer, JSONRenderer
from rest_framework.request import Request
from rest_framework.response import Response

from apps.common.errors import DATABASE_TROUBLE, Invalid, Missing, Model, Refusal, parse, refusal_for
from apps.common.later import Later, Outcome
from cubespec.streams import StreamError

T = TypeVar("T")


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")


def read_json(text: str | bytes) -> Any:
    try:
        data = json.loads(text, parse_constant=_refuse_constant)
        # Refuses lone surrogates and 1e999, which no database stores.
        json.dumps(data, ensure_ascii=False, allow_nan=False).encode()
    except RecursionError:
        raise Invalid({"": "The JSON is nested too deeply."}) from None
    except ValueError as error:
        raise Invalid({"": f"The body is not valid JSON: {error}"}) from None
    return data


def query(model: type[Model], request: Request) -> Model:
    return parse(model, request.query_params.dict())


def body(model: type[Model], request: Request) -> Model:
    """An empty body is more likely a slip than a request for every default."""
    return parse(model, request.data if request.stream else None)


class AnyJSONParser(BaseParser):
    """Reads JSON whatever the Content-Type says, so that a plain `curl -d` works."""

    media_type = "application/json"

    def parse(
        self, stream: IO[Any], media_type: str | None = None, parser_context: Mapping[str, Any] | None = None
    ) -> Any:
        return read_json(stream.read())


class SafeJSONRenderer(JSONRenderer):
    ensure_ascii = True  # A guest's file names need not be UTF-8.


class FirstChoice(BaseContentNegotiation):
    def select_parser(self, request: Request, parsers: Iterable[BaseParser]) -> BaseParser:
        return next(iter(parsers))

    def select_renderer(
        self, request: Request, renderers: Iterable[BaseRenderer], format_suffix: str | None = None
    ) -> tuple[BaseRenderer, str]:
        renderer = next(iter(renderers))
        return renderer, renderer.media_type


class Pages(CursorPagination):
    """Cursors, so that a list that changes while it is read skips nothing."""

    page_size = 100
    page_size_query_param = "limit"
    max_page_size = 1000

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> list[Any] | None:
        try:
            return super().paginate_queryset(queryset, request, view)
        except (ValueError, OverflowError, DataError, ValidationError, exceptions.NotFound):
            raise Invalid({"cursor": "take it from the `next` of an earlier page"}) from None

    def get_ordering(self, request: Request, queryset: Any, view: Any) -> tuple[str, ...]:
        return tuple(queryset.model._meta.ordering)


def _as_refusal(error: Exception) -> Refusal | None:
    if isinstance(error, (Refusal, StreamError, *DATABASE_TROUBLE)):
        return refusal_for(error)
    if isinstance(error, Http404):
        return Missing(str(error))
    if isinstance(error, exceptions.ValidationError) and isinstance(error.detail, dict):
        return Invalid({str(name): " ".join(map(str, texts)) for name, texts in error.detail.items()})
    if isinstance(error, exceptions.APIException):
        return Refusal(str(error.detail), code=error.default_code, status=error.status_code)
    return None


def handle_exception(error: Exception, context: object) -> Response | None:
    if not (refusal := _as_refusal(error)):
        return None
    headers = {"WWW-Authenticate": "Bearer"} if refusal.status == 401 else None
    return Response(refusal.as_json(), refusal.status, headers=headers)


def after(work: Callable[[], Awaitable[T]], answer: Callable[[T], HttpResponseBase]) -> Later:
    """What a route returns when it must wait. `answer` gets the work's result, and may use the database."""

    def finish(request: HttpRequest, outcome: Outcome) -> HttpResponseBase:
        try:
            response = answer(outcome())
        except Exception as error:
            if (refused := handle_exception(error, None)) is None:
                raise
            response = refused
        if isinstance(response, Response):
            rendering = {
                "accepted_renderer": SafeJSONRenderer(),
                "accepted_media_type": SafeJSONRenderer.media_type,
            }
            vars(response).update(rendering, renderer_context={})
            response.render()
        return response

    return Later(work, finish)
