"""Explanations speak of other sandboxes. A caller learns the names of only those that they may see."""

from collections.abc import Collection
from typing import Any

from apps.accounts.actors import Actor

HIDDEN = "(another project)"
# What these filters say of a node may name the sandboxes on it, or their labels.
FILTERS_THAT_NAME_SANDBOXES = ("NodePorts", "InterPodAffinity")


def visible_projects(actor: Actor) -> Collection[str] | None:
    """None stands for all."""
    return None if actor.is_operator else set(actor.projects().values_list("name", flat=True))


def redact(explanation: dict[str, Any], projects: Collection[str] | None) -> dict[str, Any]:
    if projects is None:
        return explanation
    hidden = {"key": "", "name": HIDDEN, "namespace": ""}
    victims = [it if it["namespace"] in projects else it | hidden for it in explanation["victims"]]
    rejected = [
        node
        | {
            "objections": [
                it | {"detail": ""} if it["filter"] in FILTERS_THAT_NAME_SANDBOXES else it
                for it in node["objections"]
            ]
        }
        for node in explanation["rejected"]
    ]
    return explanation | {"victims": victims, "rejected": rejected}
