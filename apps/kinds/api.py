"""The REST routes that follow from a kind's declaration and its binding."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import django_filters
from django.db.models import QuerySet
from django.utils.module_loading import autodiscover_modules
from pydantic import BaseModel, Field
from rest_framework import mixins, serializers, viewsets
from rest_framework.permissions import SAFE_METHODS
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.routers import DefaultRouter

from apps.accounts.actors import Actor, Row
from apps.common.errors import Missing, parse
from apps.common.filters import SelectorFilter
from apps.common.rest import body, query
from apps.common.schema import Schema, parameters
from apps.kinds import writing
from apps.kinds.binding import Binding, binding_of
from apps.kinds.versions import read_version, version_of, with_version
from apps.kinds.watching import Watchable
from cubespec.fields import Line
from cubespec.requests import LabelChange

Asked = TypeVar("Asked", bound=BaseModel)
Routes = TypeVar("Routes", bound=Any)

_router = DefaultRouter()
_router.include_format_suffixes = False  # Names may hold dots.


def routed(prefix: str = "", name: str = "") -> Callable[[Routes], Routes]:
    """Serve a viewset of an app's `api`. By default, under the collection of its model's kind."""

    def register(viewset: Routes) -> Routes:
        model: Any = None if prefix else viewset.queryset.model
        kind: Any = model and binding_of(model).kind
        _router.register(
            prefix or kind.collection, viewset, name or model._meta.verbose_name.replace(" ", "-")
        )
        return viewset

    return register


def all_routes() -> list[Any]:
    autodiscover_modules("api")
    return _router.urls


def expected_version(request: Request) -> int | None:
    return read_version(request.headers.get("If-Match"), "If-Match")


def etag(version: int) -> str:
    return f'"{version}"'


class InProject(BaseModel):
    project: Line | None = Field(
        default=None, description="Where to look a name up. By default, the token's."
    )


class ProjectFilter(django_filters.FilterSet):  # type: ignore[misc]
    project = django_filters.CharFilter("project__name")


class LabelledFilter(ProjectFilter):
    selector = SelectorFilter()


class ActorSchema(Schema):
    view: Any

    def get_override_parameters(self) -> list[Any]:
        return parameters(InProject) if "{name}" in self.path and self.view.is_named_in_a_project else []

    def get_request_serializer(self) -> Any:
        if self.view.action in ("create", "update"):
            return self.view.request_model
        return LabelChange if self.view.action == "partial_update" else super().get_request_serializer()


class ActorViewSet(Watchable, mixins.RetrieveModelMixin, viewsets.GenericViewSet[Row]):
    """Lists and finds only what the caller may see. Whether they may change it is for actions to say."""

    lookup_field = "name"
    lookup_value_regex = r"[^/\x00]+"
    notes: ClassVar[dict[str, str]] = {}  # For the schema, about the methods that it inherits.
    schema = ActorSchema()

    @property
    def actor(self) -> Actor:
        return Actor.of(self.request)

    @property
    def binding(self) -> Binding[Row]:
        assert self.queryset is not None
        return binding_of(self.queryset.model)

    @property
    def request_model(self) -> type[BaseModel]:
        assert self.binding.kind
        return self.binding.kind.request_model

    @property
    def is_named_in_a_project(self) -> bool:
        return self.binding.project_path == "project" and self.lookup_field == "name"

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        """Makes every write to one object honour `If-Match`."""
        super().initial(request, *args, **kwargs)
        method = str(request.method)
        if self.detail and method not in SAFE_METHODS and hasattr(self, method.lower()):
            setattr(self, method.lower(), functools.partial(self._if_matching, getattr(self, method.lower())))

    def _if_matching(self, handler: Callable[..., Response], request: Request, **kwargs: Any) -> Response:
        version = expected_version(request)
        with writing.unchanged_since(self.actor, None if version is None else self.get_object(), version):
            return handler(request, **kwargs)

    def get_queryset(self) -> QuerySet[Row]:
        return self.binding.narrow(self.actor, super().get_queryset())

    def get_object(self) -> Row:
        rows, key = with_version(self.get_queryset()), self.kwargs[self.lookup_field]
        if self.is_named_in_a_project:
            rows = rows.filter(project=self.actor.project(query(InProject, self.request).project))
        if (row := rows.filter(**{self.lookup_field: key}).first()) is None:
            raise Missing(f"There is no {rows.model._meta.verbose_name} {key[:253]!r}.")
        return row

    def retrieve(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        return self.answer(self.get_object())

    def sent(self, model: type[Asked]) -> Asked:
        """The body of a PUT. The path has the say on its name."""
        data = self.request.data
        return parse(model, {**data, "name": self.kwargs["name"]} if isinstance(data, dict) else data)

    def write_options(self) -> dict[str, Any]:
        return {}

    def page_of(self, rows: QuerySet[Any], serializer: type[serializers.Serializer[Any]]) -> Response:
        return self.get_paginated_response(serializer(self.paginate_queryset(rows), many=True).data)

    def answer(self, row: Row, status: int = 200) -> Response:
        return Response(self.get_serializer(row).data, status, headers={"ETag": etag(version_of(row))})


class Creates(ActorViewSet[Row]):
    def create(self, request: Request) -> Response:
        values = self.binding.requested(self.actor, body(self.request_model, request))
        return self.answer(
            writing.create(self.actor, self.binding.model, values, **self.write_options()), 201
        )


class Replaces(ActorViewSet[Row]):
    def update(self, request: Request, name: str) -> Response:
        known = self.get_object()
        values = self.binding.requested(self.actor, self.sent(self.request_model), known)
        return self.answer(writing.update(self.actor, type(known), known.pk, values, **self.write_options()))


class Relabels(ActorViewSet[Row]):
    def partial_update(self, request: Request, name: str) -> Response:
        """Set some labels, and remove those whose value is null."""
        known, changes = self.get_object(), body(LabelChange, request).labels

        def relabel(row: Any) -> dict[str, Any]:
            return {"labels": writing.merged_labels(row.labels, changes)}

        return self.answer(writing.update(self.actor, type(known), known.pk, relabel))


class Deletes(ActorViewSet[Row]):
    def destroy(self, request: Request, **_: str) -> Response:
        writing.delete(self.actor, self.get_object())
        return Response(status=204)
