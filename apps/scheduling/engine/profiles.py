"""Profiles ready to run, built from their stored form."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from apps.scheduling.engine import plugins
from apps.scheduling.engine.filters import FILTERS, START_LIMIT
from apps.scheduling.engine.filters.start_limit import start_limit
from apps.scheduling.engine.rejection import Filter
from apps.scheduling.engine.scores import SCORES
from apps.scheduling.engine.scores.scale import Score
from cubespec.placement.base import advise
from cubespec.profiles import DEFAULT_PROFILE, ProfileSpec

# Profiles with their own idea of the best node still honour what workloads and taints ask for.
_ONLY_PREFERENCES = {
    "NodeResourcesFit": 0,
    "NodeResourcesBalancedAllocation": 0,
    "ImageLocality": 0,
    "WarmPool": 0,
}

BUILT_IN_PROFILES = {
    DEFAULT_PROFILE: ProfileSpec(description="kube-scheduler's scores and weights"),
    "spread": ProfileSpec(
        description="The node with the fewest sandboxes, then the least allocated",
        scores={
            "FewestSandboxes": 3,
            "NodeResourcesBalancedAllocation": 0,
            "ImageLocality": 0,
            "WarmPool": 0,
        },
    ),
    "binpack": ProfileSpec(
        description="The fullest node that has room",
        scores={"NodeResourcesBalancedAllocation": 0, "ImageLocality": 0, "WarmPool": 0},
        strategy="MostAllocated",
    ),
    "round-robin": ProfileSpec(description="Each node in turn", scores=_ONLY_PREFERENCES | {"RoundRobin": 1}),
    "random": ProfileSpec(description="Any node that has room", scores=_ONLY_PREFERENCES),
    "resource-ratio": ProfileSpec(
        description="The node whose free resources hold the request most times over",
        scores=_ONLY_PREFERENCES | {"ResourceRatio": 1},
    ),
    "least-loaded": ProfileSpec(
        description="The node with the lowest measured usage", scores=_ONLY_PREFERENCES | {"MeasuredLoad": 1}
    ),
}


class ProfileError(ValueError):
    """A profile is malformed, or names a plugin that is missing or cannot be loaded."""


@dataclass(frozen=True)
class Profile:
    name: str
    spec: ProfileSpec
    filters: Mapping[str, Filter]
    scores: Mapping[str, tuple[Score, int]]
    # Why a stored profile could not be built. It then places nothing.
    error: str | None = None
    # All that were loaded with it, by name. Each workload that it moves is placed by its own.
    others: Mapping[str, "Profile"] = field(default_factory=dict, repr=False, compare=False)

    @cached_property
    def lasting_filters(self) -> Mapping[str, Filter]:
        """The filters whose answer does not change merely by waiting."""
        return {name: run for name, run in self.filters.items() if name != START_LIMIT}

    @cached_property
    def patient(self) -> "Profile":
        """The same, looking past the cap on concurrent starts."""
        return replace(self, filters=self.lasting_filters)


def build_profile(name: str, spec: ProfileSpec | Mapping[str, Any]) -> Profile:
    """Validate a profile and load its plugins; raises ProfileError."""
    try:
        spec = ProfileSpec.model_validate(spec)
        extra = {plugin: _filter(plugin) for plugin in spec.filters}
        weights = {plugin: weight for plugin, (_, weight) in SCORES.items()} | spec.scores
        scores = {plugin: (_score(plugin), weight) for plugin, weight in weights.items()}
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise ProfileError(f"{where}: {first['msg']}" if where else first["msg"]) from None
    except plugins.PluginError as error:
        raise ProfileError(str(error)) from error
    enabled = {plugin: entry for plugin, entry in scores.items() if entry[1]}
    return Profile(name, spec, {**FILTERS, **extra, START_LIMIT: start_limit}, enabled)


def load_profiles(stored: Mapping[str, ProfileSpec | Mapping[str, Any]] | None = None) -> dict[str, Profile]:
    """The built-in profiles, with stored ones added or in their place. A broken one spoils only itself."""
    profiles: dict[str, Profile] = {}
    for name, spec in {**BUILT_IN_PROFILES, **(stored or {})}.items():
        try:
            profiles[name] = replace(build_profile(name, spec), others=profiles)
        except ProfileError as error:
            refusal = {"Profile": plugins.reject_all(f"profile {name}: {error}"[:200])}
            profiles[name] = Profile(name, ProfileSpec(), refusal, {}, error=str(error))
    return profiles


def _filter(name: str) -> Filter:
    if name in FILTERS or name == START_LIMIT:
        raise ProfileError(f"filters: {name} is built in and always applies")
    if name not in (known := plugins.installed(plugins.FILTER_GROUP)):
        advice = advise(name, known) if known else "no installed package provides one"
        raise ProfileError(f"filters: there is no filter {name}; {advice}")
    return plugins.load_filter(name)


def _score(name: str) -> Score:
    if name in SCORES:
        return SCORES[name][0]
    if name not in (known := plugins.installed(plugins.SCORE_GROUP)):
        raise ProfileError(f"scores: there is no score {name}; {advise(name, [*SCORES, *known])}")
    return plugins.load_score(name)


DEFAULT = build_profile(DEFAULT_PROFILE, BUILT_IN_PROFILES[DEFAULT_PROFILE])
