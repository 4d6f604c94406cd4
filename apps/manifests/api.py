from collections.abc import Mapping
from typing import IO, Any, cast

from django.conf import settings
from django.core.exceptions import SuspiciousOperation, TooManyFieldsSent, TooManyFilesSent
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from pydantic import Field
from rest_framework.parsers import BaseParser, MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.actors import Actor
from apps.common.errors import Refusal, TooLarge
from apps.common.rest import query
from apps.common.schema import parameters
from apps.manifests.actions import Applied, apply_manifests
from cubespec.fields import Input, Line


class ApplyOptions(Input):
    project: Line | None = Field(
        default=None, description="Every object goes here. By default its namespace, or else the token's."
    )
    dry_run: bool = False


class ManifestParser(BaseParser):
    """One file as the whole body, whatever the Content-Type says, or several as a form."""

    media_type = "application/yaml"

    def parse(
        self, stream: IO[Any], media_type: str | None = None, parser_context: Mapping[str, Any] | None = None
    ) -> Any:
        if not (media_type or "").startswith(MultiPartParser.media_type):
            return {"files": [("manifest", stream.read())]}
        try:
            form = MultiPartParser().parse(stream, media_type, parser_context)
        except (TooManyFilesSent, TooManyFieldsSent):
            raise TooLarge(
                {"": f"A form may hold at most {settings.DATA_UPLOAD_MAX_NUMBER_FILES:,} parts."}
            ) from None
        except SuspiciousOperation as error:
            raise Refusal(str(error)) from None
        if form.data:
            raise Refusal("Each part of the form must be a file, with a file name.")
        # Django drops the folders from a file's name, so a field that is named by the path says more.
        return {
            "files": [
                (field if field.endswith(file.name) else file.name, file.read())
                for field, files in form.files.lists()
                for file in files
            ]
        }


class ApplyView(APIView):
    parser_classes = [ManifestParser]

    @extend_schema(
        request={"application/yaml": OpenApiTypes.STR, "multipart/form-data": OpenApiTypes.OBJECT},
        parameters=parameters(ApplyOptions),
        responses=Applied,
    )
    def post(self, request: Request) -> Response:
        """Create or change what manifests describe: all of it, or nothing."""
        options = query(ApplyOptions, request).model_dump()
        files = cast(dict[str, Any], request.data).get("files", ())
        applied = apply_manifests(Actor.of(request), files, **options)
        return Response(applied.model_dump(mode="json"))
