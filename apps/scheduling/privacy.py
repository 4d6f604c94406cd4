"""Explanations speak of other sandboxes. A caller learns the names of only those that they may see."""

from collections.abc import Collection
from typing import Any

from apps.accounts.actors import Actor

HIDDEN = "(another project)"
# What this filter says of a node quotes the rules of the sandboxes on it.
QUOTES_OTHERS = "ExistingAntiAffinity"


def visible_projects(actor: Actor) -> Collection[str] | None:
    """The keys of the templates that the actor may see, or None if they may see all."""
    return None if actor.is_operator else set(actor.projects().values_list("name", flat=True))


def redact(explanation: dict[str, Any], projects: Collection[str] | None) -> dict[str, Any]:
    if projects is None:
        return explanation
    hidden = {"key": "", "name": HIDDEN, "namespace": ""}
    victims = [it if it["namespace"] in projects else it | hidden for it in explanation["victims"]]
    rejected = [it | {"objections": list(map(_unquoted, it["objections"]))} for it in explanation["rejected"]]
    return explanation | {"victims": victims, "rejected": rejected}


def _unquoted(objection: dict[str, Any]) -> dict[str, Any]:
    return objection | {"detail": ""} if objection["filter"] == QUOTES_OTHERS else objection
