from cubespec.kinds.base import Kind, Object
from cubespec.kinds.writing import as_declared, camel_case

# Each bound, as a ResourceQuota calls it.
HARD = {
    "cpu": "requests.cpu",
    "memory": "requests.memory",
    "cpu_limits": "limits.cpu",
    "memory_limits": "limits.memory",
    "disk": "cubeweb/disk",
    "sandboxes": "pods",
}


def _hard(item: Object) -> dict[str, str]:
    return {name: str(item[name]) for name in HARD if item[name] is not None}


def _write(kind: Kind, item: Object) -> Object:
    hard = {HARD[name]: amount for name, amount in _hard(item).items()}
    used = {HARD[name]: item["used"][name] for name in _hard(item)}
    spec = {"hard": hard} | camel_case(item, ["priority_classes"])
    return as_declared(kind, item, spec=spec, status={"hard": hard, "used": used})


KIND = Kind(
    name="resourcequota",
    collection="resource-quotas",
    aliases="quota quotas resourcequotas",
    columns={
        "NAME": "name",
        "USED": lambda it: ", ".join(
            f"{HARD[name]}: {it['used'][name]}/{most}" for name, most in _hard(it).items()
        ),
    },
    in_project=True,
    request="cubespec.quotas:NewResourceQuota",
    readers={"ResourceQuota": "cubespec.manifests.drafts.quotas:draft_quota"},
    api_version="v1",
    writer=_write,
)
