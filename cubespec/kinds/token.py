from cubespec.kinds.base import Kind
from cubespec.kinds.columns import age

KIND = Kind(
    name="token",
    collection="tokens",
    aliases="",
    columns={
        "ID": "id",
        "NAME": "name",
        "PREFIX": "prefix",
        "PROJECT": "project",
        "SCOPE": "scope",
        "LAST-USED": lambda it: age(it["last_used_at"]),
    },
    key="id",
)
