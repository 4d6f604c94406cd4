from cubespec.kinds.base import Kind, Object, Stage
from cubespec.kinds.writing import as_declared, camel_case, status_of


def _write(kind: Kind, item: Object) -> Object:
    fields = camel_case(item, status_of(item, "created_at"))
    return as_declared(kind, item, **fields)


KIND = Kind(
    name="priorityclass",
    collection="priority-classes",
    aliases="pc priorityclasses",
    columns={
        "NAME": "name",
        "VALUE": "value",
        "GLOBAL-DEFAULT": "global_default",
        "PREEMPTION": "preemption_policy",
    },
    request="cubespec.requests:NewPriorityClass",
    readers={"PriorityClass": "cubespec.manifests.drafts:draft_priority_class"},
    api_version="scheduling.k8s.io/v1",
    stage=Stage.CLUSTER,
    writer=_write,
)
