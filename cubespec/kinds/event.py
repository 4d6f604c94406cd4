from cubespec.kinds.base import Kind
from cubespec.kinds.columns import age

KIND = Kind(
    name="event",
    collection="events",
    aliases="ev",
    columns={
        "AGE": lambda it: age(it["at"]),
        "TYPE": "type",
        "REASON": "reason",
        "SANDBOX": "sandbox_name",
        "MESSAGE": "message",
    },
    in_project=True,
    has_period=True,
    is_log=True,
    key="id",
)
