"""What the OpenAPI schema needs beyond drf-spectacular's own."""

import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar, cast

from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse, extend_schema_field
from pydantic import BaseModel, Field

from apps.common.examples import EXAMPLES

T = TypeVar("T")
USUAL = {
    "list": "List the {many} that you may see.",
    "retrieve": "Get {one}.",
    "create": "Create {one}.",
    "update": "Replace the settings of {one}.",
    "partial_update": "Change {one}.",
    "destroy": "Delete {one}.",
}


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
    """Gives every operation its own sentence, an example of its body, and the one form of error."""

    view: Any

    def get_description(self) -> str:  # type: ignore[override]
        """A class's docstring is for its maintainers, so only a method's is shown."""
        view = self.view
        action = getattr(view, "action", None) or self.method.lower()
        method = getattr(view, action)
        is_ours = method.__module__.startswith("apps.")
        own = getattr(view, "notes", {}).get(action) or (is_ours and inspect.cleandoc(method.__doc__ or ""))
        return " ".join(filter(None, [self._usual_sentence(action), own]))

    def _usual_sentence(self, action: str) -> str:
        if action not in USUAL or not hasattr(self.view, "queryset"):
            return ""
        options = self.view.queryset.model._meta
        noun, plural = getattr(self.view, "nouns", (options.verbose_name, options.verbose_name_plural))
        return USUAL[action].format(one=f"{'an' if noun[0] in 'aeio' else 'a'} {noun}", many=plural)

    def get_summary(self) -> str:
        return re.split(r"(?<=[.?])\s", self.get_description())[0]

    def _get_request_body(self, direction: Any = "request") -> Any:
        body = super()._get_request_body(direction)  # type: ignore[no-untyped-call]
        for media_type, content in body["content"].items() if body else ():
            name = content["schema"].get("$ref", "").rpartition("/")[2].removeprefix("Patched") or media_type
            content |= {"example": EXAMPLES[name]} if name in EXAMPLES else {}
        return body

    def _get_response_bodies(self, direction: Any = "response") -> dict[str, Any]:
        refusal = self._get_response_for_code(OpenApiResponse(Error, "The request was refused."), "default")  # type: ignore[no-untyped-call]
        return {**super()._get_response_bodies(direction), "default": refusal}
