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


def _load_and_target(autoscaler: Object) -> str:
    if target := autoscaler["target_millicores"]:
        load, unit = autoscaler["millicores"], "m"
    else:
        load, target, unit = autoscaler["utilization"], autoscaler["target_utilization"] or 80, "%"
    return f"cpu: {'<unknown>' if load is None else f'{load}{unit}'}/{target}{unit}"


SANDBOX = Kind(
    "sandbox",
    "sandboxes",
    "sb sbx pod pods po",
    {
        "NAME": "name",
        "READY": lambda it: f"{it['ready']:d}/1",
        "STATUS": "state",
        "REASON": "reason",
        "RESTARTS": "restarts",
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
        "VERSION": "software_version",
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
    {
        "NAME": "name",
        "STATUS": "state",
        "VERSION": "current",
        "READY-ON": _ready_on,
        "LIMITS": lambda it: pairs(it["limits"]),
        "AGE": _age,
    },
    {"IMAGE": lambda it: it["recipe"].get("image"), "REQUESTS": lambda it: pairs(it["requests"])},
    in_project=True,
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
DEPLOYMENT = Kind(
    "deployment",
    "deployments",
    "deploy rs replicaset replicasets",
    {
        "NAME": "name",
        "READY": lambda it: f"{it['ready_replicas']}/{it['replicas']}",
        "UP-TO-DATE": "updated_replicas",
        "AVAILABLE": "available_replicas",
        "STATUS": "state",
        "AGE": _age,
    },
    {"REVISION": "revision", "MESSAGE": "message"},
    in_project=True,
    has_labels=True,
)
AUTOSCALER = Kind(
    "horizontalpodautoscaler",
    "autoscalers",
    "hpa autoscaler horizontalpodautoscalers",
    {
        "NAME": "name",
        "REFERENCE": lambda it: f"Deployment/{it['deployment']}",
        "TARGETS": _load_and_target,
        "MINPODS": "min_replicas",
        "MAXPODS": "max_replicas",
        "REPLICAS": "replicas",
        "AGE": _age,
    },
    {"MESSAGE": "message"},
    in_project=True,
)
KINDS = (
    SANDBOX,
    DEPLOYMENT,
    AUTOSCALER,
    Kind(
        "volume",
        "volumes",
        "pvc persistentvolumeclaim persistentvolumeclaims",
        {"NAME": "name", "STATUS": "state", "NODE": "node", "CAPACITY": "size", "AGE": _age},
        {"USED-BY": lambda it: ",".join(it["used_by"])},
        in_project=True,
        has_labels=True,
    ),
    Kind(
        "snapshot",
        "snapshots",
        "snap",
        {"NAME": "name", "STATUS": "state", "TEMPLATE": "template", "AGE": _age},
        {"SANDBOX": "sandbox", "BYTES": "saved_bytes"},
        in_project=True,
    ),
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
        "profile",
        "profiles",
        "schedulerprofile schedulerprofiles",
        {"NAME": "name", "DESCRIPTION": lambda it: it["spec"].get("description")},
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
    Kind(
        "login",
        "registry-logins",
        "logins",
        {"REGISTRY": "registry", "USERNAME": "username"},
        in_project=True,
        key="registry",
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
        workloads = [it for it in (SANDBOX, DEPLOYMENT, AUTOSCALER) if it.has_labels or not labelled]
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
