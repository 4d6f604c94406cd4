"""The routes that list templates, look them up and tag them."""

from collections.abc import Awaitable, Callable

from pydantic import Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from apps.accounts.actors import Actor
from apps.accounts.models import Project
from apps.common.database import in_database
from apps.common.errors import Missing
from apps.e2b.control.listing import Page, one_page
from apps.e2b.describing import Json
from apps.e2b.templates import actions, describing, names
from apps.e2b.wire import NotOffered, Wire, read_body, read_query
from apps.sandboxes.models import Template, TemplateVersion
from cubespec.fields import Text


class TemplateQuery(Page):
    team_id: Text = Field(default="", alias="teamID")


class BuildQuery(Page):
    statuses: str = ""
    tags: str = ""


class Tagging(Wire):
    target: Text
    tags: names.Tags = Field(min_length=1)


class Untagging(Wire):
    name: Text
    tags: names.Tags


def _listing(*, shared: bool, is_paged: bool) -> Callable[[Request, Actor], Awaitable[Response]]:
    def answer(actor: Actor, query: TemplateQuery) -> Response:
        project = actor.project(query.team_id or None)
        rows = Template.objects.filter(project=None if shared else project).prefetch_related("versions")
        if is_paged:
            return one_page(rows, query, lambda it: describing.listed(it, project))
        return JSONResponse([describing.listed(it, project) for it in rows])

    async def handler(request: Request, actor: Actor) -> Response:
        return await in_database(answer, actor, read_query(TemplateQuery, request))

    return handler


own = _listing(shared=False, is_paged=False)
own_in_pages = _listing(shared=False, is_paged=True)
shared = _listing(shared=True, is_paged=False)


async def _about(request: Request, actor: Actor, describe: Callable[[Template, Project], object]) -> Response:
    def answer() -> Response:
        project = actor.project()
        return JSONResponse(describe(names.template_named(project, request.path_params["name"]), project))

    return await in_database(answer)


async def info(request: Request, actor: Actor) -> Response:
    return await _about(request, actor, describing.in_detail)


async def builds(request: Request, actor: Actor) -> Response:
    """A template keeps few versions, so they come in one page."""
    read_query(BuildQuery, request)
    statuses, tags = (
        {it for given in request.query_params.getlist(name) for it in given.split(",")}
        for name in ("statuses", "tags")
    )

    def describe(template: Template, _: Project) -> list[Json]:
        every = describing.builds(template)
        return [
            it
            for it in every
            if it["status"] in (statuses or [it["status"]]) and (not tags or tags & {*it["tags"]})
        ]

    return await _about(request, actor, describe)


async def alias(request: Request, actor: Actor) -> Response:
    """One that has only failed does not exist, so that a framework builds it again."""

    def answer() -> Response:
        version = names.version_named(actor.project(), request.path_params["name"])
        if version.state == TemplateVersion.State.FAILED and not version.template.is_built_in:
            raise Missing(f"A build of the template {version.template.name!r} that is ready does not exist.")
        return JSONResponse({"templateID": version.template.name, "public": not version.template.project_id})

    return await in_database(answer)


async def tags(request: Request, actor: Actor) -> Response:
    def describe(template: Template, _: Project) -> list[Json]:
        return [
            {"tag": tag, "buildID": str(version.uid), "createdAt": version.tags[tag]}
            for tag, version in template.tagged().items()
            if version.state != TemplateVersion.State.FAILED
        ]

    return await _about(request, actor, describe)


async def assign_tags(request: Request, actor: Actor) -> Response:
    asked = await read_body(Tagging, request)
    version = await in_database(actions.assign_tags, actor, asked.target, asked.tags)
    return JSONResponse({"tags": asked.tags, "buildID": str(version.uid)}, 201)


async def remove_tags(request: Request, actor: Actor) -> Response:
    asked = await read_body(Untagging, request)
    await in_database(actions.remove_tags, actor, asked.name, asked.tags)
    return Response(status_code=204)


async def publish(request: Request, actor: Actor) -> Response:
    await _about(request, actor, lambda template, project: None)
    raise NotOffered(
        "publishing a project's template", "An operator can build it with `cubeweb build --shared`."
    )
