"""Reads the words with which a command names kinds and objects."""

from collections.abc import Sequence
from difflib import get_close_matches

from cubespec.kinds import all_kinds, autoscaler, deployment, job, node, sandbox, stateful_set, template
from cubespec.kinds.base import Column as Column
from cubespec.kinds.base import Kind as Kind
from cubespec.kinds.base import Stage
from cubespec.kinds.node import node_status as node_status
from cubespec.kinds.node import taint_text as taint_text
from cubeweb.cli.errors import CommandError

KINDS = all_kinds()
SANDBOX, DEPLOYMENT, AUTOSCALER = sandbox.KIND, deployment.KIND, autoscaler.KIND
NODE, TEMPLATE, JOB = node.KIND, template.KIND, job.KIND
REPLICA_OWNERS = (DEPLOYMENT, stateful_set.KIND)
# What `all` stands for, with sandboxes first.
WORKLOADS = sorted(
    (it for it in KINDS if it.stage >= Stage.WORKLOADS), key=lambda it: (it is not SANDBOX, it.stage)
)
_BY_NAME = {
    name.lower(): kind
    for kind in KINDS
    for name in (kind.name, kind.collection, *kind.aliases.split(), *kind.readers)
}


def find_kind(word: str) -> Kind:
    """Kubernetes' group may follow, as in `deployment.apps`."""
    if kind := _BY_NAME.get(word.lower().partition(".")[0]):
        return kind
    close = get_close_matches(word.lower(), _BY_NAME, n=1)
    advice = (
        f"Did you mean {close[0]}?" if close else f"There are {', '.join(it.collection for it in KINDS)}."
    )
    raise CommandError(f"{word!r} is not a kind of object. {advice}")


def read_groups(words: Sequence[str], *, labelled: bool = False) -> list[tuple[Kind, list[str]]]:
    """`KIND[,KIND…] [NAME…]` or `KIND/NAME…`, as kubectl takes them. `all` is the kinds of workload."""
    if "/" not in words[0]:
        workloads = [it for it in WORKLOADS if it.has_labels or not labelled]
        kinds = [
            it for word in words[0].split(",") for it in (workloads if word == "all" else [find_kind(word)])
        ]
        return [(kind, list(words[1:])) for kind in kinds]
    groups: dict[str, list[str]] = {}
    for word, _, name in (word.partition("/") for word in words):
        if not name:
            raise CommandError("Write each as KIND/NAME.")
        groups.setdefault(find_kind(word).name, []).append(name)
    return [(find_kind(word), names) for word, names in groups.items()]


def read_targets(words: Sequence[str]) -> tuple[Kind, list[str]]:
    if len(groups := read_groups(words)) > 1:
        raise CommandError("Name objects of one kind.")
    return groups[0]
