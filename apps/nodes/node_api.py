"""The routes that nodes call about themselves, and what all of their routes have in common."""

from typing import Any

from django.http import StreamingHttpResponse
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts import secrets
from apps.common import callers
from apps.common.database import release
from apps.common.rest import body
from apps.nodes import actions, certificates, joining, nudges
from apps.nodes.models import Node
from cubespec import messages


def answer(message: messages.Message) -> Response:
    return Response(message.model_dump(mode="json"))


class MachineView(APIView):
    authentication_classes = ()
    permission_classes = ()
    schema = None

    @property
    def secret(self) -> str:
        return secrets.from_header(self.request.headers.get("Authorization", "")) or ""

    def get_authenticate_header(self, request: Request) -> str:
        return "Bearer"

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        """On every call, since the control plane may be upgraded under a node, and before a body is read."""
        super().initial(request, *args, **kwargs)
        if (spoken := request.headers.get(messages.PROTOCOL_HEADER, "")[:9]).isdecimal():
            actions.require_protocol(int(spoken))


class NodeView(MachineView):
    """A route that takes only a node's token, and in which the node speaks only for itself."""

    node: Node

    def perform_authentication(self, request: Request) -> None:
        if not (node := Node.objects.filter(token_digest=secrets.digest(self.secret)).first()):
            raise AuthenticationFailed(
                "This is not the token of a node. It may have been removed from the cluster."
            )
        callers.charge("node", node.pk)
        self.node = node


class JoinView(MachineView):
    def perform_authentication(self, request: Request) -> None:
        if not self.secret:
            raise AuthenticationFailed("This takes a join token.")

    def post(self, request: Request) -> Response:
        node, token = joining.join(self.secret, body(messages.Application, request))
        return answer(messages.Admission(name=node.name, token=token))


class TrustView(NodeView):
    def post(self, request: Request) -> Response:
        """The node says which certificates it has stored, and is told which it should have."""
        certificates.record_trust(self.node, body(messages.Trust, request).certificates)
        return answer(messages.Trust(certificates=certificates.trusted()))


class NudgeView(NodeView):
    def get(self, request: Request) -> StreamingHttpResponse:
        release()
        return StreamingHttpResponse(nudges.stream(self.node), content_type="text/plain")
