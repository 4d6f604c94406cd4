"""Which kinds of object a cluster takes from manifests, and in what order."""

from cubespec.kinds import by_manifest_kind
from cubespec.kinds.base import OWN_VERSION
from cubespec.manifests.field import Field
from cubespec.manifests.objects import Manifest
from cubespec.placement.base import resembling

# Leaving one of these out changes no sandbox: whatever would use it is refused, or warned of.
_MEANINGLESS = """
    APIService ClusterRole ClusterRoleBinding Endpoints EndpointSlice Event Ingress PersistentVolume Role
    RoleBinding RuntimeClass ServiceAccount StorageClass"""
_INSTEAD = {
    "DaemonSet": "use a Deployment with anti-affinity",
}


def _unsupported_service(spec: Field) -> str:
    """The first release skipped every Service, so a file with one of these must still apply."""
    if spec["type"].text() == "ExternalName":
        return "of type ExternalName"
    return "for SCTP" if any(it["protocol"].text() == "SCTP" for it in spec["ports"]) else ""


def stage_of(manifest: Manifest) -> int | None:
    """None, with a warning, for an object that is passed over."""
    kind, field, version = manifest.kind, manifest.root["kind"], manifest.root["apiVersion"]
    if version.text().startswith("cubeweb") and version.text() != OWN_VERSION:
        raise version.error(f"this release reads only {OWN_VERSION}")
    if kind in _MEANINGLESS.split() or (kind == "ReplicaSet" and manifest.controller):
        field.warn(f"{kind} has no meaning here, and is skipped")
        return None
    if kind == "Service" and (what := _unsupported_service(manifest.root["spec"])):
        field.warn(f"a Service {what} is not supported, and is skipped")
        return None
    if kind in (known := by_manifest_kind()):
        return known[kind].stage
    if meant := resembling(kind, known, 0.8):
        raise field.error(f"unknown kind {kind[:80]}; did you mean {meant}?")
    advice = _INSTEAD.get(kind) or f"the kinds are {', '.join(sorted(known))}"
    raise field.error(f"{kind[:80]} is not supported; {advice}")
