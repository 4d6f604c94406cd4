from typing import Any

import django_filters
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.api import ActorViewSet
from apps.common.rest import body
from apps.common.schema import shaped_like
from apps.scheduling import engine
from apps.scheduling.actions import policies
from apps.scheduling.budgets import standings
from apps.scheduling.models import DisruptionBudget, Profile
from apps.scheduling.requests import NewBudget, NewProfile
from cubespec.profiles import ProfileSpec


class ProfileSerializer(serializers.ModelSerializer[Profile]):
    spec = serializers.SerializerMethodField()
    built_in = serializers.SerializerMethodField()
    weights = serializers.SerializerMethodField(help_text="Every score in use, with its weight.")

    class Meta:
        model = Profile
        fields = ["name", "built_in", "spec", "weights"]

    @shaped_like(ProfileSpec)
    def get_spec(self, profile: Profile) -> Any:
        return profile.spec

    def get_built_in(self, profile: Profile) -> bool:
        return profile.name in engine.BUILT_IN_PROFILES

    def get_weights(self, profile: Profile) -> dict[str, int]:
        built = engine.load_profiles({profile.name: profile.spec})[profile.name]
        return {name: weight for name, (_, weight) in built.scores.items()}


class ProfileViewSet(ActorViewSet[Profile]):
    queryset = Profile.objects.all()
    serializer_class = ProfileSerializer

    @extend_schema(request=NewProfile)
    def create(self, request: Request) -> Response:
        profile = Profile(**body(NewProfile, request).model_dump(mode="json"))
        policies.save_profile(self.actor, profile)
        return self.answer(profile, 201)

    @extend_schema(request=NewProfile)
    def update(self, request: Request, name: str) -> Response:
        profile = self.replaced(NewProfile)
        policies.save_profile(self.actor, profile)
        return self.answer(profile)

    def destroy(self, request: Request, name: str) -> Response:
        policies.delete_profile(self.actor, self.get_object())
        return Response(status=204)


class DisruptionBudgetSerializer(serializers.ModelSerializer[DisruptionBudget]):
    project = serializers.CharField(source="project.name")
    healthy = serializers.IntegerField(source="standing.healthy")
    expected = serializers.IntegerField(source="standing.expected")
    disruptions_allowed = serializers.IntegerField(source="standing.budget.allowed")

    class Meta:
        model = DisruptionBudget
        exclude = ["id"]


class BudgetFilter(django_filters.FilterSet):  # type: ignore[misc]
    project = django_filters.CharFilter("project__name")


class DisruptionBudgetViewSet(ActorViewSet[DisruptionBudget]):
    queryset = DisruptionBudget.objects.select_related("project")
    serializer_class = DisruptionBudgetSerializer
    filterset_class = BudgetFilter
    project_path = "project"

    def get_serializer(self, *args: Any, **kwargs: Any) -> Any:
        budgets = (args[0] if kwargs.get("many") else args[:1]) if args else []
        found = standings(budgets)
        for budget in budgets:
            budget.standing = found[budget.pk]
        return super().get_serializer(*args, **kwargs)

    @extend_schema(request=NewBudget)
    def create(self, request: Request) -> Response:
        new = body(NewBudget, request)
        fields = new.model_dump(mode="json", exclude={"project"})
        budget = DisruptionBudget(project=self.actor.project(new.project), **fields)
        policies.save_budget(self.actor, budget)
        return self.answer(budget, 201)

    @extend_schema(request=NewBudget)
    def update(self, request: Request, name: str) -> Response:
        budget = self.replaced(NewBudget)
        policies.save_budget(self.actor, budget)
        return self.answer(budget)

    def destroy(self, request: Request, name: str) -> Response:
        policies.delete_budget(self.actor, self.get_object())
        return Response(status=204)
