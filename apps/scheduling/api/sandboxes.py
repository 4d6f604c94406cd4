from typing import Any

from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.common.rest import body
from apps.kinds.api import routed
from apps.sandboxes.api.base import SandboxRoutes, documented
from apps.sandboxes.models import Sandbox
from apps.sandboxes.serializers import SandboxSerializer
from apps.scheduling import privacy
from apps.scheduling.actions.binding import bind_from_outside
from apps.scheduling.models import Decision
from apps.scheduling.requests import Binding
from apps.scheduling.view import shared_view


class DecisionSerializer(serializers.ModelSerializer[Decision]):
    explanation = serializers.SerializerMethodField(help_text="docs/scheduling.md describes it.")

    class Meta:
        model = Decision
        fields = ["at", "generation", "outcome", "explanation"]

    def get_explanation(self, decision: Decision) -> dict[str, Any]:
        return privacy.redact(decision.explanation, self.context["projects"])


@routed(name="sandbox-scheduling")
class SandboxSchedulingViewSet(SandboxRoutes):
    queryset = Sandbox.objects.none()

    @documented(responses=DecisionSerializer(many=True))
    @action(["GET"], detail=True)
    def decisions(self, request: Request, id: str) -> Response:
        """List the decisions that say why a sandbox is where it is, or why it waits.

        The newest decision comes last.
        """
        page = self.paginate_queryset(self.sandbox(deleted_too=True).decisions.all())
        context = {"projects": privacy.visible_projects(self.actor)}
        return self.get_paginated_response(DecisionSerializer(page, many=True, context=context).data)

    @documented(request=Binding, responses=SandboxSerializer)
    @action(["POST"], detail=True)
    def binding(self, request: Request, id: str) -> Response:
        """For an outside scheduler: place a pending sandbox whose `scheduler_name` names no profile."""
        sandbox = bind_from_outside(self.actor, shared_view, self.sandbox(), body(Binding, request).node)
        return Response(SandboxSerializer(sandbox).data)
