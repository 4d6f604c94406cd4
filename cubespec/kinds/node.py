from cubespec.kinds.base import Kind, Object
from cubespec.kinds.columns import age, age_of
from cubespec.kinds.writing import as_declared, stated, status_of


def node_status(node: Object) -> str:
    return f"{node['state']}{',SchedulingDisabled' if node['cordoned'] else ''}"


def taint_text(taint: Object) -> str:
    return f"{taint['key']}{'=' if taint['value'] else ''}{taint['value']}:{taint['effect']}"


def _write(kind: Kind, item: Object) -> Object:
    spec = {
        "taints": [stated(key=it["key"], value=it["value"], effect=it["effect"]) for it in item["taints"]],
        "unschedulable": item["cordoned"],
        "allocatableCap": item["allocatable_cap"],
    }
    return as_declared(kind, item, spec=spec, status=status_of(item, "taints", "allocatable_cap"))


KIND = Kind(
    name="node",
    collection="nodes",
    aliases="no",
    columns={
        "NAME": "name",
        "STATUS": node_status,
        "ACCELERATOR": "accelerator",
        "CPU": lambda it: it["allocatable"].get("cpu"),
        "MEMORY": lambda it: it["allocatable"].get("memory"),
        "AGE": age_of,
    },
    wide_columns={
        "VERSION": "software_version",
        "HYPERVISOR": "hypervisor",
        "HEARTBEAT": lambda it: age(it["heartbeat_at"]),
        "TAINTS": lambda it: ",".join(map(taint_text, it["taints"])),
    },
    has_labels=True,
    request="cubespec.requests:NamedNodeChange",
    readers={"Node": "cubespec.manifests.drafts:draft_node"},
    api_version="v1",
    writer=_write,
)
