from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request
from rest_framework.views import APIView

from apps.accounts import secrets
from apps.nodes.models import Node


class NodeView(APIView):
    """A route that takes only a node's token, and in which the node speaks only for itself."""

    authentication_classes = ()
    permission_classes = ()
    schema = None
    node: Node

    def perform_authentication(self, request: Request) -> None:
        secret = secrets.from_header(request.headers.get("Authorization", "")) or ""
        if not (node := Node.objects.filter(token_digest=secrets.digest(secret)).first()):
            raise AuthenticationFailed("This is not the token of a node.")
        self.node = node

    def get_authenticate_header(self, request: Request) -> str:
        return "Bearer"
