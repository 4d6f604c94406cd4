"""The kinds of object that `get`, `describe`, `delete` and `label` know, with their names and columns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

from cubeweb.cli.client import Object
from cubeweb.cli.errors import CommandError
from cubeweb.cli.text import age, pairs, time_until

Column = str | Callable[[Object], object]


@dataclass(frozen=True)
class Kind:
    name: str
    collection: str
    aliases: str
    columns: Mapping[str, Column]
    wide_columns: Mapping[str, Column] = field(default_factory=dict)
    in_project: bool = False
    has_labels: bool = False
    key: str = "name"  # What its routes find it by.


def node_status(node: Object) -> str:
    return f"{node['state']}{',SchedulingDisabled' if node['cordoned'] else ''}"


def taint_text(taint: Object) -> str:
    return f"{taint['key']}{'=' if taint['value'] else ''}{taint['value']}:{taint['effect']}"


def _age(item: Object) -> object:
    return age(item["created_at"])


def _ready_on(template: Object) -> str:
    return ",".join(sorted({it["node"] for it in template["snapshots"] if it["state"] == "Ready"}))


SANDBOX = Kind(
    "sandbox",
    "sandboxes",
    "sb sbx pod pods po",
    {
        "NAME": "name",
        "STATUS": "state",
        "REASON": "reason",
        "TEMPLATE": "template",
        "NODE": "node",
        "AGE": _age,
    },
    {
        "ID": "id",
        "IP": "address",
        "PRIORITY": "priority",
        "NOMINATED": "nominated_node",
        "EXPIRES": lambda it: time_until(it["expires_at"]),
        "LIMITS": lambda it: pairs(it["limits"]),
    },
    in_project=True,
    has_labels=True,
    key="id",
)
NODE = Kind(
    "node",
    "nodes",
    "no",
    {
        "NAME": "name",
        "STATUS": node_status,
        "ACCELERATOR": "accelerator",
        "CPU": lambda it: it["allocatable"].get("cpu"),
        "MEMORY": lambda it: it["allocatable"].get("memory"),
        "AGE": _age,
    },
    {
        "HYPERVISOR": "hypervisor",
        "HEARTBEAT": lambda it: age(it["heartbeat_at"]),
        "TAINTS": lambda it: ",".join(map(taint_text, it["taints"])),
    },
    has_labels=True,
)
TEMPLATE = Kind(
    "template",
    "templates",
    "tpl",
    {"NAME": "name", "READY-ON": _ready_on, "LIMITS": lambda it: pairs(it["limits"]), "AGE": _age},
    {"IMAGE": "image", "REQUESTS": lambda it: pairs(it["requests"])},
)
EVENT = Kind(
    "event",
    "events",
    "ev",
    {
        "AGE": lambda it: age(it["at"]),
        "TYPE": "type",
        "REASON": "reason",
        "SANDBOX": "sandbox_name",
        "MESSAGE": "message",
    },
    in_project=True,
    key="id",
)
KINDS = (
    SANDBOX,
    NODE,
    TEMPLATE,
    EVENT,
    Kind(
        "priorityclass",
        "priority-classes",
        "pc priorityclasses",
        {
            "NAME": "name",
            "VALUE": "value",
            "GLOBAL-DEFAULT": "global_default",
            "PREEMPTION": "preemption_policy",
        },
    ),
    Kind(
        "profile", "profiles", "", {"NAME": "name", "DESCRIPTION": lambda it: it["spec"].get("description")}
    ),
    Kind(
        "disruptionbudget",
        "disruption-budgets",
        "pdb disruptionbudgets poddisruptionbudget poddisruptionbudgets",
        {
            "NAME": "name",
            "MIN-AVAILABLE": "min_available",
            "MAX-UNAVAILABLE": "max_unavailable",
            "ALLOWED": "disruptions_allowed",
        },
        in_project=True,
    ),
    Kind("project", "projects", "ns namespace namespaces", {"NAME": "name", "AGE": _age}),
    Kind(
        "token",
        "tokens",
        "",
        {
            "ID": "id",
            "NAME": "name",
            "PREFIX": "prefix",
            "PROJECT": "project",
            "SCOPE": "scope",
            "LAST-USED": lambda it: age(it["last_used_at"]),
        },
        key="id",
    ),
)
_BY_NAME = {name: kind for kind in KINDS for name in (kind.name, kind.collection, *kind.aliases.split())}


def find_kind(word: str) -> Kind:
    if kind := _BY_NAME.get(word.lower()):
        return kind
    close = get_close_matches(word.lower(), _BY_NAME, n=1)
    advice = (
        f"Did you mean {close[0]}?" if close else f"There are {', '.join(it.collection for it in KINDS)}."
    )
    raise CommandError(f"{word!r} is not a kind of object. {advice}")


def read_targets(words: Sequence[str]) -> tuple[Kind, list[str]]:
    """`KIND [NAME…]` or `KIND/NAME…`, as kubectl takes them."""
    if "/" not in words[0]:
        return find_kind(words[0]), list(words[1:])
    kinds, _, names = zip(*(word.partition("/") for word in words), strict=True)
    if not all(names) or len({find_kind(kind).name for kind in kinds}) > 1:
        raise CommandError("Write each as KIND/NAME, all of one kind.")
    return find_kind(kinds[0]), list(names)
