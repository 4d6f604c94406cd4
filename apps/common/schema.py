"""What the OpenAPI schema needs beyond drf-spectacular's own."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse, extend_schema_field
from pydantic import BaseModel, Field

T = TypeVar("T")


class Error(BaseModel):
    code: str = Field(description="A stable word for programs, such as `invalid` or `not_found`.")
    message: str
    fields: dict[str, str] = Field(description="What is wrong with each field, by its path.")


def parameters(*models: type[BaseModel]) -> list[OpenApiParameter]:
    """The fields of these models, as query parameters."""
    return [
        OpenApiParameter(
            name,
            described.get("anyOf", [described])[0],
            required=model.model_fields[name].is_required(),
            description=described.get("description", ""),
        )
        for model in models
        for name, described in model.model_json_schema()["properties"].items()
    ]


def shaped_like(model: Any) -> Callable[[T], T]:
    """Describe a serializer's field by a pydantic model, which drf-spectacular's annotations leave out."""
    return cast(Callable[[T], T], extend_schema_field(model))


class Schema(AutoSchema):
    """Adds the one form of error to every operation."""

    def _get_response_bodies(self, direction: Any = "response") -> dict[str, Any]:
        refusal = self._get_response_for_code(OpenApiResponse(Error, "The request was refused."), "default")  # type: ignore[no-untyped-call]
        return {**super()._get_response_bodies(direction), "default": refusal}
