from typing import Any

import django_filters
from drf_spectacular.utils import extend_schema
from pydantic import BaseModel, Field
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.actors import Actor
from apps.common.filters import SelectorFilter
from apps.common.rest import body, query
from apps.common.schema import parameters
from apps.kinds.api import Deletes, routed
from apps.nodes import actions, certificates
from apps.nodes.joining import Invitation, NewJoinToken, invite
from apps.nodes.models import Node
from apps.nodes.serializers import NodeSerializer, UsageSampleSerializer, template_keys_for
from cubespec.fields import Input
from cubespec.requests import NodeChange


class Drain(BaseModel):
    force: bool = Field(default=False, description="Also evict those whose volumes keep them on the node.")


class NodeFilter(django_filters.FilterSet):  # type: ignore[misc]
    selector = SelectorFilter()

    class Meta:
        model = Node
        fields = ["ready", "cordoned", "accelerator"]


@routed()
class NodeViewSet(Deletes[Node]):
    queryset = Node.objects.prefetch_related("taints")
    serializer_class = NodeSerializer
    filterset_class = NodeFilter
    notes = {"destroy": "It must hold no sandbox and no volume. Its credentials end."}

    def get_serializer_context(self) -> dict[str, Any]:
        return {
            "template_keys": None
            if getattr(self, "swagger_fake_view", False)
            else template_keys_for(self.actor)
        }

    @extend_schema(responses=UsageSampleSerializer(many=True))
    @action(["GET"], detail=True, filterset_class=None)
    def usage(self, request: Request, name: str) -> Response:
        """List what a node used in the last three hours, oldest first."""
        return self.page_of(self.get_object().samples.all(), UsageSampleSerializer)

    @extend_schema(request=NodeChange)
    def partial_update(self, request: Request, name: str) -> Response:
        """Change labels, taints, the cordon or the cap on what is allocatable."""
        return self.answer(actions.change_node(self.actor, self.get_object(), body(NodeChange, request)))

    @extend_schema(request=None, parameters=parameters(Drain), responses={202: NodeSerializer})
    @action(["POST"], detail=True)
    def drain(self, request: Request, name: str) -> Response:
        """Cordon a node and move its sandboxes, within their budgets.

        At the end `drain_started_at` is null.
        """
        return self.answer(
            actions.drain_node(self.actor, self.get_object(), force=query(Drain, request).force), 202
        )

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def revoke(self, request: Request, name: str) -> Response:
        """End a node's credentials at once, whatever it holds. A token for its name lets it join again."""
        return self.answer(actions.revoke_node(self.actor, self.get_object()))


class JoinTokenView(APIView):
    @extend_schema(request=NewJoinToken, responses={201: Invitation})
    def post(self, request: Request) -> Response:
        """Make a join token, with which another machine becomes a node."""
        return Response(invite(Actor.of(request), body(NewJoinToken, request)).model_dump(mode="json"), 201)


class Replacement(Input):
    force: bool = Field(
        default=False, description="Do not wait for nodes. Those that lack it must join again."
    )


class CertificateView(APIView):
    @extend_schema(responses=certificates.CertificateStatus)
    def get(self, request: Request) -> Response:
        """Get the fingerprint of the cluster's certificate, and how far its replacement has come."""
        Actor.of(request).require_operator()
        return Response(certificates.status().model_dump(mode="json"))

    @extend_schema(request=Replacement, responses={202: certificates.CertificateStatus})
    def post(self, request: Request) -> Response:
        """Replace the cluster's certificate. The new one takes over once every joined node trusts it."""
        certificates.replace(Actor.of(request), force=body(Replacement, request).force)
        return Response(certificates.status().model_dump(mode="json"), 202)
