from cubespec.kinds.base import Kind, Object
from cubespec.kinds.columns import age_of
from cubespec.kinds.writing import as_declared, status_of


def _write(kind: Kind, item: Object) -> Object:
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": item["size"]}}}
    status = status_of(item, "size") | {"phase": item["state"]}
    return as_declared(kind, item, spec=spec, status=status)


KIND = Kind(
    name="volume",
    collection="volumes",
    aliases="pvc persistentvolumeclaim persistentvolumeclaims",
    columns={"NAME": "name", "STATUS": "state", "NODE": "node", "CAPACITY": "size", "AGE": age_of},
    wide_columns={"USED-BY": lambda it: ",".join(it["used_by"])},
    in_project=True,
    has_labels=True,
    request="cubespec.requests:NewVolume",
    readers={"PersistentVolumeClaim": "cubespec.manifests.drafts:draft_volume"},
    api_version="v1",
    writer=_write,
)
