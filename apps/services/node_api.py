"""What a node asks on behalf of its guests. Their traffic itself goes from node to node."""

import contextlib

from django.http import HttpResponseBase
from rest_framework.request import Request
from rest_framework.response import Response

from apps.common.errors import Conflict, Missing
from apps.common.rest import after, body
from apps.nodes.node_api import NodeView, answer
from apps.sandboxes.for_guests.availability import changed
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import HOLDING_ROOM
from apps.services import names, routes
from apps.services.models import Peer
from cubespec.peers import NameQuery, PeerListener, RouteQuery
from cubespec.racing import race

WAIT_SECONDS = 10  # Within a node's time limit for a call.


class PeerView(NodeView):
    def post(self, request: Request) -> Response:
        Peer.objects.update_or_create(node=self.node, defaults=body(PeerListener, request).model_dump())
        return Response(status=204)


class GuestView(NodeView):
    def caller(self) -> Sandbox:
        placed = self.node.sandboxes.filter(pk=self.kwargs["sandbox_id"], state__in=HOLDING_ROOM)
        if not (sandbox := placed.select_related("project").first()) or sandbox.network.get("offline"):
            raise Conflict("That sandbox is not on this node, or is offline.", code="stale")
        return sandbox


class NameView(GuestView):
    def post(self, request: Request, sandbox_id: str) -> Response:
        return answer(names.look_up(self.caller(), body(NameQuery, request).name))


class RouteView(GuestView):
    def post(self, request: Request, sandbox_id: str) -> HttpResponseBase:
        query, caller = body(RouteQuery, request), self.caller()
        route, awaited = routes.route(caller, query.address, resumes=query.waits)
        if not (query.waits and awaited):
            return answer(route)

        async def until_one_changes() -> None:
            with contextlib.suppress(Missing):
                await race(*(changed(it, WAIT_SECONDS) for it in awaited))

        return after(
            until_one_changes, lambda _: answer(routes.route(caller, query.address, resumes=False)[0])
        )
