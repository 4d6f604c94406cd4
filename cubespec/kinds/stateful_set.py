from cubespec.kinds.base import OWN_VERSION, Kind, Object, Stage
from cubespec.kinds.columns import age_of
from cubespec.kinds.pod_writing import replica_spec
from cubespec.kinds.writing import camel_case, manifest_of, stated, status_of


def _write(kind: Kind, item: Object) -> Object:
    plain = ("replicas", "selector", "service_name", "pod_management_policy", "min_ready_seconds")
    spec = camel_case(item, plain) | replica_spec(item["sandbox"], [it["name"] for it in item["claims"]])
    partition = stated(partition=item["partition"])
    spec["updateStrategy"] = stated(type=item["strategy"], rollingUpdate=partition)
    spec["volumeClaimTemplates"] = [
        {
            "metadata": {"name": it["name"]},
            "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": it["size"]}}},
        }
        for it in item["claims"]
    ]
    status = status_of(item, *kind.settings, "current_replicas", "ready_replicas", "updated_replicas")
    status |= camel_case(item, ("ready_replicas", "updated_replicas", "available_replicas"))
    status["replicas"] = item["current_replicas"]
    version = kind.api_version if "template" in spec else OWN_VERSION
    return manifest_of(version, kind.manifest_kind, item, spec=spec, status=status)


KIND = Kind(
    name="statefulset",
    collection="stateful-sets",
    aliases="sts statefulsets",
    columns={
        "NAME": "name",
        "READY": lambda it: f"{it['ready_replicas']}/{it['replicas']}",
        "UP-TO-DATE": "updated_replicas",
        "STATUS": "state",
        "AGE": age_of,
    },
    wide_columns={"MESSAGE": "message"},
    in_project=True,
    has_labels=True,
    request="cubespec.stateful_sets:NewStatefulSet",
    readers={"StatefulSet": "cubespec.manifests.drafts.deployments:draft_stateful_set"},
    api_version="apps/v1",
    stage=Stage.WORKLOADS,
    writer=_write,
)
