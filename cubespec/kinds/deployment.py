from cubespec.kinds.base import OWN_VERSION, Kind, Object, Stage
from cubespec.kinds.columns import age_of
from cubespec.kinds.pod_writing import fits_a_pod, own_spec, pod_spec
from cubespec.kinds.writing import as_declared, camel_case, manifest_of, status_of


def _write(kind: Kind, item: Object) -> Object:
    request, bounds = item["sandbox"], ("max_surge", "max_unavailable")
    plain = ("selector", "min_ready_seconds", "progress_deadline_seconds", "paused")
    spec = camel_case(item, ("replicas", *plain))
    spec["strategy"] = {"type": item["strategy"], "rollingUpdate": camel_case(item, bounds)}
    status = status_of(item, "sandbox", "strategy", *plain, *bounds)
    metadata = camel_case(request, ("labels", "annotations"))
    if fits_a_pod(request, request.get("annotations", {})):
        spec["template"] = {"metadata": metadata, "spec": pod_spec(request, "Always")}
        return as_declared(kind, item, spec=spec, status=status)
    spec["sandbox"] = metadata | own_spec(request)
    return manifest_of(OWN_VERSION, "Deployment", item, spec=spec, status=status)


KIND = Kind(
    name="deployment",
    collection="deployments",
    aliases="deploy rs replicaset replicasets",
    columns={
        "NAME": "name",
        "READY": lambda it: f"{it['ready_replicas']}/{it['replicas']}",
        "UP-TO-DATE": "updated_replicas",
        "AVAILABLE": "available_replicas",
        "STATUS": "state",
        "AGE": age_of,
    },
    wide_columns={"REVISION": "revision", "MESSAGE": "message"},
    in_project=True,
    has_labels=True,
    request="cubespec.deployments:NewDeployment",
    readers={"Deployment": "cubespec.manifests.drafts:draft_deployment"},
    api_version="apps/v1",
    stage=Stage.WORKLOADS,
    writer=_write,
)
