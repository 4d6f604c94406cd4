from cubespec.kinds.base import Kind

KIND = Kind(
    name="login",
    collection="registry-logins",
    aliases="logins",
    columns={"REGISTRY": "registry", "USERNAME": "username"},
    in_project=True,
    key="registry",
    request="cubespec.templates:NewRegistryLogin",
)
