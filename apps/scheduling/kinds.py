from typing import Any

from apps.accounts.actors import Actor
from apps.common.errors import Conflict, Invalid
from apps.kinds.binding import Binding, Values
from apps.scheduling import engine
from apps.scheduling.models import DisruptionBudget, Profile, Share
from apps.scheduling.waking import wake
from cubespec.budgets import NewBudget
from cubespec.kinds import budget, profile, share
from cubespec.profiles import ProfileSpec
from cubespec.shares import NewShare


class Profiles(Binding[Profile]):
    model, kind, project_path = Profile, profile.KIND, None

    def check(self, actor: Actor, row: Profile, before: Profile | None) -> None:
        super().check(actor, row, before)
        try:
            engine.build_profile(row.name, ProfileSpec.model_validate(row.spec))
        except engine.ProfileError as error:
            raise Invalid({"spec": str(error)}) from None

    def saved(self, actor: Actor, row: Profile, before: Profile | None, **options: Any) -> None:
        wake()

    def remove(self, actor: Actor, row: Profile) -> None:
        if row.name in engine.BUILT_IN_PROFILES:
            raise Conflict(f"The profile {row} is built in. It can be changed, but not deleted.")
        super().remove(actor, row)
        wake()


class Budgets(Binding[DisruptionBudget]):
    model, kind = DisruptionBudget, budget.KIND

    def columns(self, request: NewBudget) -> Values:
        selector = request.selector.model_dump(mode="json", exclude_defaults=True)
        return super().columns(request) | {"selector": selector}


class Shares(Binding[Share]):
    model, kind, changed_by = Share, share.KIND, None

    def settings(self, row: Share) -> Values:
        given = NewShare.model_construct(**super().settings(row))
        return given.model_dump(mode="json", exclude={"name", "project"}, warnings=False)

    def columns(self, request: NewShare) -> Values:
        return request.model_dump(exclude={"project"})

    def audited(self, row: Share, before: Share | None) -> Values:
        return {name: value for name, value in self.settings(row).items() if value is not None}

    def saved(self, actor: Actor, row: Share, before: Share | None, **options: Any) -> None:
        wake()

    def remove(self, actor: Actor, row: Share) -> None:
        super().remove(actor, row)
        wake()
