from cubespec.durations import format_duration
from cubespec.kinds.base import Kind, Object, Stage
from cubespec.kinds.columns import age_of
from cubespec.kinds.writing import as_declared
from cubespec.labels import IDLE_AFTER


def _write(kind: Kind, item: Object) -> Object:
    annotations = {IDLE_AFTER: format_duration(item["idle_after"])} if item.get("idle_after") else {}
    return as_declared(kind, {**item, "annotations": annotations})


KIND = Kind(
    name="project",
    collection="projects",
    aliases="ns namespace namespaces",
    columns={"NAME": "name", "AGE": age_of},
    request="cubespec.requests:NewProject",
    readers={"Namespace": "cubespec.manifests.drafts:draft_project"},
    api_version="v1",
    stage=Stage.CLUSTER,
    writer=_write,
)
