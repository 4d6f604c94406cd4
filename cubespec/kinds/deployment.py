from cubespec.kinds.base import OWN_VERSION, Kind, Object, Stage
from cubespec.kinds.columns import age_of
from cubespec.kinds.pod_writing import replica_spec
from cubespec.kinds.writing import camel_case, manifest_of, status_of


def _write(kind: Kind, item: Object) -> Object:
    request, bounds = item["sandbox"], ("max_surge", "max_unavailable")
    plain = ("selector", "min_ready_seconds", "progress_deadline_seconds", "paused")
    spec = camel_case(item, ("replicas", *plain))
    spec["strategy"] = {"type": item["strategy"], "rollingUpdate": camel_case(item, bounds)}
    status = status_of(item, "sandbox", "strategy", *plain, *bounds)
    spec |= replica_spec(request)
    version = kind.api_version if "template" in spec else OWN_VERSION
    return manifest_of(version, kind.manifest_kind, item, spec=spec, status=status)


KIND = Kind(
    name="deployment",
    collection="deployments",
    aliases="deploy rs replicaset replicasets rc replicationcontrollers",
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
    readers=dict.fromkeys(
        ("Deployment", "ReplicaSet", "ReplicationController"), "cubespec.manifests.drafts:draft_deployment"
    ),
    api_version="apps/v1",
    stage=Stage.WORKLOADS,
    writer=_write,
)
