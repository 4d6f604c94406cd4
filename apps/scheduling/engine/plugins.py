"""Filters and scores from other packages, fenced so that a faulty one harms only its own profile."""

from dataclasses import replace
from importlib.metadata import entry_points
from typing import Any

import numpy as np

from apps.scheduling.engine.rejection import Filter, Rejection
from apps.scheduling.engine.scene import Scene
from apps.scheduling.engine.scores.scale import MAX_SCORE, Points, Score
from cubespec.profiles import ProfileSpec

FILTER_GROUP = "cubeweb.filters"
SCORE_GROUP = "cubeweb.scores"


class PluginError(Exception):
    def __init__(self, name: str, cause: Exception) -> None:
        super().__init__(f"plugin {name} failed: {type(cause).__name__}: {cause}"[:200])


def installed(group: str) -> list[str]:
    return sorted(entry_points(group=group).names)


def load_filter(name: str) -> Filter:
    """A filter that fails rejects every node: a hard rule must not lapse because of a bug."""
    plugin = _load(FILTER_GROUP, name)

    def fenced(scene: Scene) -> list[Rejection]:
        try:
            return [_checked(rejection, scene.size) for rejection in plugin(scene)]
        except Exception as error:
            return list(reject_all(str(PluginError(name, error)))(scene))

    return fenced


def load_score(name: str) -> Score:
    """A score that fails raises PluginError, and the decision is made without it."""
    plugin = _load(SCORE_GROUP, name)

    def fenced(scene: Scene, spec: ProfileSpec) -> Points:
        try:
            if (points := plugin(scene, spec)) is None:
                return None
            points = np.broadcast_to(np.asarray(points, dtype=np.float64), scene.size)
            if not ((points >= 0) & (points <= MAX_SCORE)).all():
                raise ValueError("scores must be from 0 to 100")
        except Exception as error:
            raise PluginError(name, error) from error
        return np.array(np.floor(points))

    return fenced


def reject_all(why: str) -> Filter:
    return lambda scene: [Rejection(f"node(s) could not be checked ({why})", np.ones(scene.size, np.bool_))]


def _load(group: str, name: str) -> Any:
    try:
        return entry_points(group=group)[name].load()
    except Exception as error:
        raise PluginError(name, error) from error


def _checked(rejection: Rejection, size: int) -> Rejection:
    nodes = np.asarray(rejection.nodes)
    if nodes.dtype != np.bool_ or nodes.shape != (size,):
        raise ValueError("a rejection needs one boolean for each node of the scene")
    return replace(
        rejection,
        reason=str(rejection.reason)[:200],
        nodes=nodes,
        curable=np.broadcast_to(np.asarray(rejection.curable, dtype=np.bool_), size),
        detail=_or_else(rejection.detail, ""),
        remedy=_or_else(rejection.remedy, None),
        sacrifice=None,
    )


def _or_else(function: Any, fallback: object) -> Any:
    """These only word an explanation, which is not worth failing a decision for."""

    def fenced(position: int) -> object:
        try:
            return function(position)
        except Exception:
            return fallback

    return fenced if function else None
