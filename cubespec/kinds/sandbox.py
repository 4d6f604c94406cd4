from cubespec.kinds.base import OWN_VERSION, Kind, Object, Stage
from cubespec.kinds.columns import age_of, pairs, time_until
from cubespec.kinds.pod_writing import fits_a_pod, own_spec, pod_spec
from cubespec.kinds.writing import as_declared, manifest_of, status_of

_PHASES = {"Succeeded": "Succeeded", "Failed": "Failed", "Pending": "Pending", "Starting": "Pending"}


def _write(kind: Kind, item: Object) -> Object:
    request, status = item["request"] | {"network": item["network"] or None}, status_of(item, "request")
    status["phase"] = _PHASES.get(item["state"], "Paused" if item["state"] == "Paused" else "Running")
    if fits_a_pod(request, item["annotations"]):
        spec = pod_spec(request, request.get("restart_policy", "Never"))
        manifest = as_declared(kind, item, spec=spec, status=status)
    else:
        manifest = manifest_of(OWN_VERSION, "Sandbox", item, spec=own_spec(request), status=status)
    if item["owner"]:
        owner_kind, _, name = item["owner"].partition("/")
        manifest["metadata"]["ownerReferences"] = [{"kind": owner_kind, "name": name, "controller": True}]
    return manifest


KIND = Kind(
    name="sandbox",
    collection="sandboxes",
    aliases="sb sbx pod pods po",
    columns={
        "NAME": "name",
        "READY": lambda it: f"{it['ready']:d}/1",
        "STATUS": "state",
        "REASON": "reason",
        "RESTARTS": "restarts",
        "TEMPLATE": "template",
        "NODE": "node",
        "AGE": age_of,
    },
    wide_columns={
        "ID": "id",
        "IP": "address",
        "PRIORITY": "priority",
        "NOMINATED": "nominated_node",
        "EXPIRES": lambda it: time_until(it["expires_at"]),
        "LIMITS": lambda it: pairs(it["limits"]),
    },
    in_project=True,
    has_period=True,
    has_labels=True,
    key="id",
    request="cubespec.requests:NewSandbox",
    readers={
        "Pod": "cubespec.manifests.drafts:draft_pod",
        "Sandbox": "cubespec.manifests.drafts:draft_sandbox",
    },
    api_version="v1",
    stage=Stage.WORKLOADS,
    writer=_write,
)
