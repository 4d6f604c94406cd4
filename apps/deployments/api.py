import django_filters
from drf_spectacular.utils import extend_schema
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.api import ActorViewSet
from apps.common.filters import SelectorFilter
from apps.common.rest import body
from apps.deployments.actions import requests
from apps.deployments.models import Autoscaler, Deployment
from apps.deployments.serializers import (
    AutoscalerSerializer,
    DeploymentEventSerializer,
    DeploymentSerializer,
    RevisionSerializer,
)
from cubespec.deployments import DeploymentChange, NewAutoscaler, NewDeployment, Undo


class DeploymentFilter(django_filters.FilterSet):  # type: ignore[misc]
    project = django_filters.CharFilter("project__name")
    selector = SelectorFilter()


class DeploymentViewSet(ActorViewSet[Deployment]):
    queryset = Deployment.objects.select_related("project")
    serializer_class = DeploymentSerializer
    filterset_class = DeploymentFilter
    project_path = "project"

    @extend_schema(request=NewDeployment)
    def create(self, request: Request) -> Response:
        return self.answer(requests.create_deployment(self.actor, body(NewDeployment, request)), 201)

    @extend_schema(request=NewDeployment)
    def update(self, request: Request, name: str) -> Response:
        """A changed `sandbox` is rolled out."""
        return self.answer(
            requests.replace_deployment(self.actor, self.get_object(), self.sent(NewDeployment))
        )

    @extend_schema(request=DeploymentChange)
    def partial_update(self, request: Request, name: str) -> Response:
        """Scale it, label it, or pause or resume its rollout."""
        change = body(DeploymentChange, request)
        return self.answer(requests.change_deployment(self.actor, self.get_object(), change))

    def destroy(self, request: Request, name: str) -> Response:
        """Its replicas get their grace period."""
        requests.delete_deployment(self.actor, self.get_object())
        return Response(status=204)

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def restart(self, request: Request, name: str) -> Response:
        """Replace every replica, as a rollout does."""
        return self.answer(requests.restart_deployment(self.actor, self.get_object()))

    @extend_schema(request=Undo)
    @action(["POST"], detail=True)
    def undo(self, request: Request, name: str) -> Response:
        """Roll out an earlier revision."""
        number = body(Undo, request).revision if request.stream else None
        return self.answer(requests.undo_rollout(self.actor, self.get_object(), number))

    @extend_schema(responses=RevisionSerializer(many=True))
    @action(["GET"], detail=True, filterset_class=None)
    def revisions(self, request: Request, name: str) -> Response:
        return self.page_of(self.get_object().revisions.all(), RevisionSerializer)

    @extend_schema(responses=DeploymentEventSerializer(many=True))
    @action(["GET"], detail=True, filterset_class=None)
    def events(self, request: Request, name: str) -> Response:
        return self.page_of(self.get_object().events.all(), DeploymentEventSerializer)


class AutoscalerFilter(django_filters.FilterSet):  # type: ignore[misc]
    project = django_filters.CharFilter("project__name")
    deployment = django_filters.CharFilter()


class AutoscalerViewSet(ActorViewSet[Autoscaler]):
    queryset = Autoscaler.objects.select_related("project")
    serializer_class = AutoscalerSerializer
    filterset_class = AutoscalerFilter
    project_path = "project"

    @extend_schema(request=NewAutoscaler)
    def create(self, request: Request) -> Response:
        new = body(NewAutoscaler, request)
        autoscaler = Autoscaler(
            project=self.actor.project(new.project), **new.model_dump(exclude={"project"})
        )
        requests.save_autoscaler(self.actor, autoscaler)
        return self.answer(autoscaler, 201)

    @extend_schema(request=NewAutoscaler)
    def update(self, request: Request, name: str) -> Response:
        requests.save_autoscaler(self.actor, autoscaler := self.replaced(NewAutoscaler))
        return self.answer(autoscaler)

    def destroy(self, request: Request, name: str) -> Response:
        requests.delete_autoscaler(self.actor, self.get_object())
        return Response(status=204)
