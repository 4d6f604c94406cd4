from cubespec.kinds.base import Kind
from cubespec.kinds.columns import age

KIND = Kind(
    name="user",
    collection="users",
    aliases="",
    columns={
        "USERNAME": "username",
        "OPERATOR": "operator",
        "ACTIVE": "active",
        "LAST-LOGIN": lambda it: age(it["last_login"]),
    },
    wide_columns={"EMAIL": "email", "SUBJECT": "subject"},
    key="username",
)
