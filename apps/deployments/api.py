import django_filters
from drf_spectacular.utils import extend_schema
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.common.rest import body
from apps.deployments.actions import requests, stateful_sets
from apps.deployments.models import Autoscaler, Deployment, StatefulSet
from apps.deployments.serializers import (
    AutoscalerSerializer,
    DeploymentEventSerializer,
    DeploymentSerializer,
    RevisionSerializer,
    StatefulSetSerializer,
)
from apps.kinds import writing
from apps.kinds.api import Creates, Deletes, LabelledFilter, ProjectFilter, Replaces, routed
from cubespec.deployments import DeploymentChange, NewDeployment, Undo
from cubespec.stateful_sets import StatefulSetChange


@routed()
class DeploymentViewSet(Deletes[Deployment]):
    queryset = Deployment.objects.select_related("project")
    serializer_class = DeploymentSerializer
    filterset_class = LabelledFilter
    notes = {"destroy": "Its replicas get their grace period."}

    def create(self, request: Request) -> Response:
        return self.answer(requests.create_deployment(self.actor, body(NewDeployment, request)), 201)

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

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def restart(self, request: Request, name: str) -> Response:
        """Replace every replica of a deployment, as a rollout does."""
        return self.answer(requests.restart_deployment(self.actor, self.get_object()))

    @extend_schema(request=Undo)
    @action(["POST"], detail=True)
    def undo(self, request: Request, name: str) -> Response:
        """Roll out an earlier revision of a deployment."""
        number = body(Undo, request).revision if request.stream else None
        return self.answer(requests.undo_rollout(self.actor, self.get_object(), number))

    @extend_schema(responses=RevisionSerializer(many=True))
    @action(["GET"], detail=True, filterset_class=None)
    def revisions(self, request: Request, name: str) -> Response:
        """List the revisions that a deployment can go back to."""
        return self.page_of(self.get_object().revisions.all(), RevisionSerializer)

    @extend_schema(responses=DeploymentEventSerializer(many=True))
    @action(["GET"], detail=True, filterset_class=None)
    def events(self, request: Request, name: str) -> Response:
        """List a deployment's events."""
        return self.page_of(self.get_object().events.all(), DeploymentEventSerializer)


@routed()
class StatefulSetViewSet(Creates[StatefulSet], Replaces[StatefulSet], Deletes[StatefulSet]):
    queryset = StatefulSet.objects.select_related("project")
    serializer_class = StatefulSetSerializer
    filterset_class = LabelledFilter
    notes = {"destroy": "Its replicas get their grace period, and their volumes stay."}

    @extend_schema(request=StatefulSetChange)
    def partial_update(self, request: Request, name: str) -> Response:
        """Scale it, or label it."""
        change = body(StatefulSetChange, request)

        def changed(row: StatefulSet) -> dict[str, object]:
            count = row.replicas if change.replicas is None else change.replicas
            return {"replicas": count, "labels": writing.merged_labels(row.labels, change.labels)}

        return self.answer(writing.update(self.actor, StatefulSet, self.get_object().pk, changed))

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def restart(self, request: Request, name: str) -> Response:
        """Replace every replica of a stateful set, from the highest number down."""
        return self.answer(stateful_sets.restart(self.actor, self.get_object()))


class AutoscalerFilter(ProjectFilter):
    deployment = django_filters.CharFilter()


@routed()
class AutoscalerViewSet(Creates[Autoscaler], Replaces[Autoscaler], Deletes[Autoscaler]):
    queryset = Autoscaler.objects.select_related("project")
    serializer_class = AutoscalerSerializer
    filterset_class = AutoscalerFilter
