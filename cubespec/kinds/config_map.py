from cubespec.kinds import secret
from cubespec.kinds.base import Kind, Object
from cubespec.kinds.writing import as_declared, stated, status_of


def _write(kind: Kind, item: Object) -> Object:
    body = stated(data=item["values"], binaryData=item["binary_values"], immutable=item["immutable"])
    return as_declared(kind, item, **body, status=status_of(item, "values", "binary_values", "immutable"))


KIND = Kind(
    name="configmap",
    collection="config-maps",
    aliases="cm configmaps",
    columns=secret.KIND.columns,
    wide_columns=secret.KIND.wide_columns,
    in_project=True,
    has_labels=True,
    request="cubespec.secrets:NewConfigMap",
    readers={"ConfigMap": "cubespec.manifests.drafts.secrets:draft_config_map"},
    api_version="v1",
    writer=_write,
)
