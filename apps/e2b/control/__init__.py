"""The routes under `E2B_API_URL`, which take one of our tokens as the API key."""

from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router

from apps.accounts.actions import use_token
from apps.accounts.actors import Actor
from apps.accounts.revocation import cut_if_revoked
from apps.accounts.secrets import from_header
from apps.common.database import in_database
from apps.common.errors import Refusal
from apps.e2b.control import lifecycle, listing, logs, secrets, snapshots
from apps.e2b.templates import building
from apps.e2b.templates import catalog as templates
from apps.e2b.volumes import catalog
from apps.e2b.wire import NotOffered

Handler = Callable[[Request, Actor], Awaitable[Response]]

METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE"]
ROUTES: dict[str, Handler] = {
    "POST /sandboxes": lifecycle.create,
    "POST /v2/sandboxes": lifecycle.create,
    "GET /sandboxes": listing.running_sandboxes,
    "GET /v2/sandboxes": listing.sandboxes,
    "GET /sandboxes/{id}": listing.info,
    "GET /sandboxes/{id}/metrics": listing.metrics,
    "GET /sandboxes/{id}/logs": logs.lines,
    "GET /v2/sandboxes/{id}/logs": logs.entries,
    "DELETE /sandboxes/{id}": lifecycle.kill,
    "POST /sandboxes/{id}/timeout": lifecycle.set_timeout,
    "POST /sandboxes/{id}/pause": lifecycle.pause,
    "POST /sandboxes/{id}/resume": lifecycle.connect,
    "POST /sandboxes/{id}/connect": lifecycle.connect,
    "POST /v2/sandboxes/{id}/connect": lifecycle.connect,
    "PUT /sandboxes/{id}/network": lifecycle.change_network,
    "PUT /sandboxes/{id}/paused-retention": lifecycle.set_retention,
    "POST /secrets": secrets.create,
    "GET /secrets": secrets.list_all,
    "GET /secrets/{secret}": secrets.info,
    "POST /secrets/{secret}": secrets.update,
    "DELETE /secrets/{secret}": secrets.delete,
    "POST /volumes": catalog.create,
    "GET /volumes": catalog.list_all,
    "GET /volumes/{volume}": catalog.info,
    "DELETE /volumes/{volume}": catalog.delete,
    "POST /sandboxes/{id}/fork": snapshots.fork,
    "POST /sandboxes/{id}/snapshots": snapshots.take,
    "GET /snapshots": listing.snapshots,
    "POST /v3/templates": building.reserve,
    "GET /templates/{name}/files/{hash}": building.upload_link,
    "POST /v2/templates/{name}/builds/{build}": building.start,
    "GET /templates/{name}/builds/{build}/status": building.status,
    "GET /templates/{name}/builds/{build}/logs": building.logs,
    "GET /templates": templates.own,
    "GET /v2/templates": templates.own_in_pages,
    "GET /default-templates": templates.shared,
    "GET /templates/aliases/{name:path}": templates.alias,
    "POST /templates/tags": templates.assign_tags,
    "DELETE /templates/tags": templates.remove_tags,
    "GET /templates/{name:path}/tags": templates.tags,
    "GET /templates/{name:path}/builds": templates.builds,
    "GET /templates/{name:path}": templates.info,
    "GET /v2/templates/{name:path}": templates.info,
    "PATCH /templates/{name:path}": templates.publish,
    "PATCH /v2/templates/{name:path}": templates.publish,
    "DELETE /templates/{name:path}": snapshots.delete,
}
# By a word of the path: the feature, and what to use in its place.
ELSEWHERE = {
    "templates": ("this older way to build a template", "Use `Template.build`, or `cubeweb build`."),
}


def _authenticated(handler: Handler) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        secret = request.headers.get("x-api-key") or from_header(request.headers.get("authorization", ""))
        if not (secret and (token := await in_database(use_token, secret))):
            raise Refusal("The API key is missing, unknown, expired or revoked.", status=401)
        cut_if_revoked(actor := Actor(token.user, token), None)
        return await handler(request, actor)

    return endpoint


async def _not_offered(request: Request, _: Actor) -> Response:
    path = request.path_params["path"]
    known = next((ELSEWHERE[word] for word in path.split("/") if word in ELSEWHERE), None)
    raise NotOffered(*known or (f"the route {request.method} /{path[:200]}",))


router = Router(
    [
        *(Route(key.split()[1], _authenticated(it), methods=key.split()[:1]) for key, it in ROUTES.items()),
        Route(building.UPLOAD_PATH, building.receive_files, methods=["PUT"]),
        Route("/{path:path}", _authenticated(_not_offered), methods=METHODS),
    ],
    redirect_slashes=False,
)
