from cubespec.kinds.base import Kind, Object
from cubespec.kinds.columns import age_of, pairs
from cubespec.kinds.writing import as_declared, camel_case, stated


def _ready_on(template: Object) -> str:
    return ",".join(sorted({it["node"] for it in template["snapshots"] if it["state"] == "Ready"}))


def _write(kind: Kind, item: Object) -> Object:
    spec = camel_case(item, ("description", "accelerator", "requests", "limits")) | stated(
        shared=not item["project"]
    )
    status = {name: item[name] for name in ("state", "current", "versions", "snapshots")}
    spec |= camel_case(item["recipe"], item["recipe"])
    return as_declared(kind, item, spec=spec, status=status)


KIND = Kind(
    name="template",
    collection="templates",
    aliases="tpl",
    columns={
        "NAME": "name",
        "STATUS": "state",
        "VERSION": "current",
        "READY-ON": _ready_on,
        "LIMITS": lambda it: pairs(it["limits"]),
        "AGE": age_of,
    },
    wide_columns={
        "IMAGE": lambda it: it["recipe"].get("image"),
        "REQUESTS": lambda it: pairs(it["requests"]),
    },
    in_project=True,
    request="cubespec.templates:NewTemplate",
    readers={"Template": "cubespec.manifests.drafts:draft_template"},
    writer=_write,
)
