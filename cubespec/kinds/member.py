from cubespec.kinds.base import Kind

KIND = Kind(
    name="member",
    collection="members",
    aliases="",
    columns={"ID": "id", "USER": "user", "ROLE": "role"},
    in_project=True,
    key="id",
)
