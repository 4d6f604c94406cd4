from cubespec.kinds.base import Kind, Object
from cubespec.kinds.columns import age_of
from cubespec.kinds.writing import as_declared, stated, status_of


def _write(kind: Kind, item: Object) -> Object:
    """With no values, so applying it again keeps them."""
    return as_declared(kind, item, **stated(immutable=item["immutable"]), status=status_of(item, "immutable"))


KIND = Kind(
    name="secret",
    collection="secrets",
    aliases="",
    columns={"NAME": "name", "DATA": lambda it: len(it["keys"]), "AGE": age_of},
    wide_columns={"KEYS": lambda it: ",".join(it["keys"])},
    in_project=True,
    has_labels=True,
    request="cubespec.secrets:NewSecret",
    readers={"Secret": "cubespec.manifests.drafts.secrets:draft_secret"},
    api_version="v1",
    writer=_write,
)
