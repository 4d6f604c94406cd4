"""Profiles and disruption budgets."""

from apps.kinds import writing
from apps.scheduling import engine
from apps.scheduling.models import Profile

save_profile = save_budget = writing.save
delete_profile = delete_budget = writing.delete


def store_built_in_profiles() -> None:
    """After every migration, so that a release can add one. Those that exist keep their edits."""
    rows = [
        Profile(name=name, spec=spec.model_dump(mode="json"))
        for name, spec in engine.BUILT_IN_PROFILES.items()
    ]
    Profile.objects.bulk_create(rows, ignore_conflicts=True)
