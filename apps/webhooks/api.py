from datetime import datetime

from drf_spectacular.utils import OpenApiParameter, extend_schema
from pydantic import BaseModel, Field
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.common.errors import Missing
from apps.common.rest import query
from apps.common.schema import parameters, shaped_like
from apps.kinds.api import Creates, Deletes, ProjectFilter, Replaces, routed
from apps.nodes.serializers import TextMapField
from apps.webhooks import actions
from apps.webhooks.models import Delivery, Webhook


class Attempt(BaseModel):
    at: datetime
    seconds: float
    status: int | None = Field(description="Null if no answer came.")
    answer: str = Field(description="The start of the answer's body, or why there was none.")


class SigningSecret(BaseModel):
    secret: str


class DeliveryQuery(BaseModel):
    state: str = Field(default="", pattern="^(|Pending|Delivered|Failed)$")


@shaped_like(Attempt)
class AttemptField(serializers.ReadOnlyField):
    pass


class WebhookSerializer(serializers.ModelSerializer[Webhook]):
    project = serializers.CharField(source="project.name")
    events = serializers.ListField(child=serializers.CharField())
    selector = TextMapField()

    class Meta:
        model = Webhook
        fields = ["name", "project", "url", "events", "selector", "paused", "created_at"]


class DeliverySerializer(serializers.ModelSerializer[Delivery]):
    payload = serializers.DictField()
    attempts = serializers.ListField(child=AttemptField())
    state = serializers.CharField(help_text="Pending, Delivered or Failed.")

    class Meta:
        model = Delivery
        fields = ["id", "message_id", "event", "state", "created_at", "due_at", "payload", "attempts"]


@routed()
class WebhookViewSet(Creates[Webhook], Replaces[Webhook], Deletes[Webhook]):
    queryset = Webhook.objects.select_related("project")
    serializer_class = WebhookSerializer
    filterset_class = ProjectFilter

    @extend_schema(responses=SigningSecret)
    @action(["GET"], detail=True)
    def secret(self, request: Request, name: str) -> Response:
        """Get the secret with which a receiver checks the webhook's signatures."""
        return Response({"secret": actions.reveal_secret(self.actor, self.get_object())})

    @extend_schema(request=None, responses=SigningSecret)
    @action(["POST"], detail=True, url_path="renew-secret")
    def renew_secret(self, request: Request, name: str) -> Response:
        """Give a webhook a new secret. Deliveries are also signed with the old one for a day."""
        return Response({"secret": actions.renew_secret(self.actor, self.get_object())})

    @extend_schema(request=None, responses={202: DeliverySerializer})
    @action(["POST"], detail=True)
    def test(self, request: Request, name: str) -> Response:
        """Send a webhook the event `webhook.test`."""
        return Response(DeliverySerializer(actions.send_test(self.actor, self.get_object())).data, 202)

    @extend_schema(parameters=parameters(DeliveryQuery), responses=DeliverySerializer(many=True))
    @action(["GET"], detail=True, filterset_class=None)
    def deliveries(self, request: Request, name: str) -> Response:
        """List a webhook's deliveries with their answers, the newest first."""
        rows, state = self.get_object().deliveries.all(), query(DeliveryQuery, request).state
        return self.page_of(rows.filter(state=state) if state else rows, DeliverySerializer)

    @extend_schema(
        request=None,
        parameters=[OpenApiParameter("delivery", int, "path")],
        responses={202: DeliverySerializer},
    )
    @action(["POST"], detail=True, url_path="deliveries/(?P<delivery>[0-9]{1,18})/resend")
    def resend(self, request: Request, name: str, delivery: str) -> Response:
        """Send a delivery again, under the same message id."""
        if not (found := self.get_object().deliveries.filter(pk=delivery).first()):
            raise Missing(f"Webhook {name} has no delivery {delivery}.")
        return Response(DeliverySerializer(actions.send_again(self.actor, found)).data, 202)
