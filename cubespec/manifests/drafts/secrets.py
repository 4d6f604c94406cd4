"""Secrets and config maps."""

from cubespec.manifests.drafts.draft import Draft
from cubespec.manifests.field import Field
from cubespec.manifests.objects import Manifest

_COMMON = frozenset(("apiVersion", "kind", "metadata", "status", "immutable", "data"))
_ELSEWHERE = {
    "kubernetes.io/dockerconfigjson": "images are pulled with the logins of `cubeweb login`",
    "kubernetes.io/service-account-token": "there are no service accounts, so nothing fills it in",
}


def draft_secret(manifest: Manifest) -> Draft:
    manifest.expect_keys(_COMMON | {"stringData", "type"})
    if why := _ELSEWHERE.get(manifest.root["type"].text()):
        manifest.root["type"].warn(f"is taken as Opaque: {why}")
    return _draft(manifest, text="stringData", binary="data")


def draft_config_map(manifest: Manifest) -> Draft:
    manifest.expect_keys(_COMMON | {"binaryData"})
    return _draft(manifest, text="data", binary="binaryData")


def _draft(manifest: Manifest, *, text: str, binary: str) -> Draft:
    draft = Draft(root := manifest.root)
    draft.take("name", manifest.metadata["name"].required())
    draft.take_metadata(manifest.metadata)
    draft.take("values", root[text], Field.texts)
    draft.take("binary_values", root[binary], Field.texts)
    draft.take("immutable", root["immutable"], Field.boolean)
    return draft
