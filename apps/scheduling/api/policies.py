from typing import Any

from rest_framework import serializers

from apps.common.schema import shaped_like
from apps.kinds.api import Creates, Deletes, ProjectFilter, Replaces, routed
from apps.scheduling import engine
from apps.scheduling.budgets import standings
from apps.scheduling.models import DisruptionBudget, Profile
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


@routed()
class ProfileViewSet(Creates[Profile], Replaces[Profile], Deletes[Profile]):
    queryset = Profile.objects.all()
    serializer_class = ProfileSerializer


class DisruptionBudgetSerializer(serializers.ModelSerializer[DisruptionBudget]):
    project = serializers.CharField(source="project.name")
    healthy = serializers.IntegerField(source="standing.healthy")
    expected = serializers.IntegerField(source="standing.expected")
    disruptions_allowed = serializers.IntegerField(source="standing.budget.allowed")

    class Meta:
        model = DisruptionBudget
        exclude = ["id"]


@routed()
class DisruptionBudgetViewSet(
    Creates[DisruptionBudget], Replaces[DisruptionBudget], Deletes[DisruptionBudget]
):
    queryset = DisruptionBudget.objects.select_related("project")
    serializer_class = DisruptionBudgetSerializer
    filterset_class = ProjectFilter

    def get_serializer(self, *args: Any, **kwargs: Any) -> Any:
        budgets = (args[0] if kwargs.get("many") else args[:1]) if args else []
        found = standings(budgets)
        for budget in budgets:
            budget.standing = found[budget.pk]
        return super().get_serializer(*args, **kwargs)
