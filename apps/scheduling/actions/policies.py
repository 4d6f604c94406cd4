"""Profiles and disruption budgets."""

from django.db import transaction

from apps.accounts.actions import discard, store
from apps.accounts.actors import Actor
from apps.accounts.models import Role
from apps.common.errors import Conflict, Invalid, parse
from apps.scheduling import engine
from apps.scheduling.models import DisruptionBudget, Profile
from apps.scheduling.requests import NewBudget, NewProfile
from apps.scheduling.waking import wake


@transaction.atomic
def save_profile(actor: Actor, profile: Profile) -> None:
    actor.require_operator()
    spec = parse(NewProfile, {"name": profile.name, "spec": profile.spec or {}}).spec
    try:
        engine.build_profile(profile.name, spec)
    except engine.ProfileError as error:
        raise Invalid({"spec": str(error)}) from None
    profile.spec = spec.model_dump(mode="json")
    store(actor, profile)
    wake()


@transaction.atomic
def delete_profile(actor: Actor, profile: Profile) -> None:
    actor.require_operator()
    if profile.name in engine.BUILT_IN_PROFILES:
        raise Conflict(f"The profile {profile} is built in. It can be changed, but not deleted.")
    discard(actor, profile)
    wake()


def store_built_in_profiles() -> None:
    """After every migration, so that a release can add one. Those that exist keep their edits."""
    rows = [
        Profile(name=name, spec=spec.model_dump(mode="json"))
        for name, spec in engine.BUILT_IN_PROFILES.items()
    ]
    Profile.objects.bulk_create(rows, ignore_conflicts=True)


@transaction.atomic
def save_budget(actor: Actor, budget: DisruptionBudget) -> None:
    actor.require(budget.project, Role.MEMBER)
    fields = {name: getattr(budget, name) for name in ("name", "min_available", "max_unavailable")}
    selector = parse(NewBudget, {**fields, "selector": budget.selector or {}}).selector
    budget.selector = selector.model_dump(mode="json", exclude_defaults=True)
    store(actor, budget)


@transaction.atomic
def delete_budget(actor: Actor, budget: DisruptionBudget) -> None:
    actor.require(budget.project, Role.MEMBER)
    discard(actor, budget)
