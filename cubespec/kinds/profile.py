from cubespec.kinds.base import Kind, Object, Stage
from cubespec.kinds.writing import as_declared, status_of


def _write(kind: Kind, item: Object) -> Object:
    return as_declared(kind, item, spec=item["spec"], status=status_of(item, "spec"))


KIND = Kind(
    name="profile",
    collection="profiles",
    aliases="schedulerprofile schedulerprofiles",
    columns={"NAME": "name", "DESCRIPTION": lambda it: it["spec"].get("description")},
    request="cubespec.requests:NewProfile",
    readers={"SchedulerProfile": "cubespec.manifests.drafts:draft_profile"},
    stage=Stage.CLUSTER,
    writer=_write,
)
