from cubespec.kinds.base import Kind
from cubespec.kinds.columns import age

KIND = Kind(
    name="auditentry",
    collection="audit",
    aliases="auditentries",
    columns={"AGE": lambda it: age(it["at"]), "ACTOR": "actor", "ACTION": "action", "TARGET": "target"},
    in_project=True,
    has_period=True,
    is_log=True,
    key="id",
)
