import asyncio
import contextlib
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import django_filters
from django.db.models import Q, QuerySet
from django.db.models.functions import Substr
from django.http import StreamingHttpResponse
from django.utils.functional import SimpleLazyObject
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_view
from pydantic import BaseModel, Field
from rest_framework import mixins, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.actors import Actor
from apps.accounts.models import Role
from apps.accounts.revocation import cut_if_revoked
from apps.common.bodies import Upload
from apps.common.database import in_database
from apps.common.errors import Missing
from apps.common.later import Later
from apps.common.rest import after, body, query
from apps.common.schema import parameters
from apps.kinds.api import Creates, Deletes, InProject, Replaces, routed
from apps.kinds.versions import with_version
from apps.kinds.watching import Watchable
from apps.nodes.models import Node
from apps.sandboxes import sources
from apps.sandboxes.actions import pools, templates, uploads
from apps.sandboxes.api.inside import BYTES, TEXT, streamed
from apps.sandboxes.models import Build, RegistryLogin, Template, TemplateVersion
from apps.sandboxes.template_serializers import (
    RegistryLoginSerializer,
    TemplateSerializer,
    TemplateVersionSerializer,
)
from cubespec.templates import NewRegistryLogin, PoolBounds

FOLLOW_SECONDS = 0.25  # Output that comes within this time is read together.
RECHECK_SECONDS = 30  # In case a notice is lost.
VERSION = r"versions/(?P<number>[0-9]{1,9})"


class Where(InProject):
    shared: bool = Field(
        default=False, description="The shared one, also where the project has one of its name."
    )


class Following(Where):
    follow: bool = Field(default=False, description="Go on until the build ends.")


class Caching(Where):
    cache: bool | None = Field(
        default=None, description="Whether steps are taken from the cache. By default, except for `build/`."
    )


CACHING = [it for it in parameters(Caching) if it.name == "cache"]


class Uploaded(BaseModel):
    digest: str
    size: int


def _all_snapshots() -> list[dict[str, Any]]:
    nodes = Node.objects.values_list("name", "snapshots")
    return [{**snapshot, "node": name} for name, snapshots in nodes for snapshot in snapshots]


async def _log(version: TemplateVersion, follow: bool) -> AsyncIterator[bytes]:
    sent, builds = 0, Build.objects.filter(version=version)
    async with contextlib.aclosing(templates.build_logs.beats([version.pk], RECHECK_SECONDS)) as beats:
        async for _ in beats:
            rest = builds.annotate(rest=Substr("log", sent + 1)).values_list("rest", "version__state")
            if not (news := await in_database(rest.first)):
                return
            sent += len(news[0])
            yield news[0].encode()
            if not follow or news[1] != TemplateVersion.State.BUILDING:
                return
            await asyncio.sleep(FOLLOW_SECONDS)


class TemplateFilter(django_filters.FilterSet):  # type: ignore[misc]
    project = django_filters.CharFilter(method="usable_in", label="Its own, and the shared ones.")

    def usable_in(self, rows: QuerySet[Template], _: str, project: str) -> QuerySet[Template]:
        return rows.filter(Q(project=None) | Q(project__name=project))


@routed()
@extend_schema_view(create=extend_schema(parameters=CACHING), update=extend_schema(parameters=CACHING))
class TemplateViewSet(Creates[Template], Replaces[Template], Deletes[Template]):
    queryset = Template.objects.prefetch_related("versions")
    serializer_class = TemplateSerializer
    filterset_class = TemplateFilter
    notes = {
        "create": "Its first version is built in the background.",
        "update": "A changed recipe is built as a new version. It stays in its project, or shared.",
        "destroy": "A 409 names the sandboxes, snapshots and deployments that still use it.",
    }

    def write_options(self) -> dict[str, Any]:
        return {"uses_cache": self._uses_cache()}

    def get_object(self) -> Template:
        where, name = query(Where, self.request), self.kwargs["name"]
        project = None if where.shared else self.actor.project(where.project)
        if not (template := with_version(sources.usable_templates(project)).filter(name=name).first()):
            raise Missing(f"There is no template {name[:253]!r}.")
        return template

    def get_serializer_context(self) -> dict[str, Any]:
        return {"snapshots": SimpleLazyObject(_all_snapshots)}

    def _version(self) -> TemplateVersion:
        if not (version := self.get_object().versions.filter(number=self.kwargs["number"]).first()):
            raise Missing(f"Template {self.kwargs['name']} has no version {self.kwargs['number']}.")
        return version

    def _uses_cache(self, default: bool = True) -> bool:
        return default if (given := query(Caching, self.request).cache) is None else given

    @extend_schema(request=PoolBounds)
    @action(["PUT"], detail=True)
    def pool(self, request: Request, name: str) -> Response:
        """Have each node keep spare clones of a template ready. For operators."""
        return self.answer(pools.set_pool(self.actor, self.get_object(), body(PoolBounds, request)))

    @extend_schema(request=None, parameters=CACHING, responses={202: TemplateVersionSerializer})
    @action(["POST"], detail=True)
    def build(self, request: Request, name: str) -> Response:
        """Build a template's recipe anew, from what its image or its parent is now."""
        version = templates.rebuild_template(
            self.actor, self.get_object(), uses_cache=self._uses_cache(False)
        )
        return Response(TemplateVersionSerializer(version).data, 202)

    @extend_schema(responses=TemplateVersionSerializer)
    @action(["GET"], detail=True, url_path=VERSION)
    def get_version(self, request: Request, name: str, number: str) -> Response:
        """Get a version of a template."""
        return Response(TemplateVersionSerializer(self._version()).data)

    @extend_schema(responses={204: None})
    @get_version.mapping.delete
    def delete_version(self, request: Request, name: str, number: str) -> Response:
        """Delete a template's version. One that is being built stays as Failed. A 409 names its users."""
        templates.delete_version(self.actor, self._version())
        return Response(status=204)

    @extend_schema(parameters=parameters(Following), responses={(200, "text/plain"): OpenApiTypes.STR})
    @action(["GET"], detail=True, url_path=f"{VERSION}/log")
    def log(self, request: Request, name: str, number: str) -> StreamingHttpResponse:
        """Read the log of a version's build."""
        log = _log(version := self._version(), query(Following, request).follow)
        cut_if_revoked(self.actor, version.template.project)
        return streamed(log, TEXT)


class UploadView(APIView):
    @extend_schema(request={BYTES: OpenApiTypes.BINARY}, parameters=parameters(InProject), responses=Uploaded)
    def put(self, request: Request) -> Later:
        """Store a file, a context or an image for a recipe. If none names it, it goes after 15 minutes."""
        actor = Actor.of(request)
        actor.require(project := actor.project(query(InProject, request).project), Role.MEMBER)
        cut_if_revoked(actor, project, Role.MEMBER)
        return after(
            partial(uploads.receive, project, Upload.of(request).chunks()),
            lambda blob: Response(Uploaded(digest=blob.pk, size=blob.size).model_dump()),
        )


@routed()
class RegistryLoginViewSet(Watchable, mixins.RetrieveModelMixin, viewsets.GenericViewSet[RegistryLogin]):
    queryset = RegistryLogin.objects.select_related("project")
    serializer_class = RegistryLoginSerializer
    lookup_field = "registry"
    lookup_value_regex = r"[^/\x00]+"

    def get_queryset(self) -> QuerySet[RegistryLogin]:
        project = Actor.of(self.request).project(query(InProject, self.request).project)
        return super().get_queryset().filter(project=project)

    @extend_schema(request=NewRegistryLogin)
    def create(self, request: Request) -> Response:
        """It replaces the project's login for that registry. The password is never shown."""
        login = templates.save_registry_login(Actor.of(request), body(NewRegistryLogin, request))
        return Response(RegistryLoginSerializer(login).data, 201)

    def destroy(self, request: Request, registry: str) -> Response:
        templates.delete_registry_login(Actor.of(request), self.get_object())
        return Response(status=204)
