"""Services."""

from cubespec.manifests import known_fields
from cubespec.manifests.drafts.derived import with_metadata
from cubespec.manifests.drafts.draft import Draft, ignore
from cubespec.manifests.field import Field
from cubespec.manifests.objects import Manifest

_INSIDE_ONLY = "a service is reached only from its project's sandboxes; `cubeweb url` opens a port to others"


def draft_service(manifest: Manifest) -> Draft:
    spec, draft = manifest.spec(known_fields.SERVICE_SPEC), with_metadata(manifest)
    if spec["type"].choice(("ClusterIP", "NodePort", "LoadBalancer"), "ClusterIP") != "ClusterIP":
        spec["type"].warn(f"is taken as ClusterIP: {_INSIDE_ONLY}")
    ignore(spec, "externalIPs loadBalancerIP loadBalancerSourceRanges", f"is ignored: {_INSIDE_ONLY}")
    ignore(spec, "externalTrafficPolicy internalTrafficPolicy sessionAffinityConfig trafficDistribution")
    if not spec["selector"].is_set:
        spec["selector"].warn("is not given, so the service leads to no sandbox")
    draft.take("selector", spec["selector"], Field.labels)
    draft.put("headless", spec["clusterIP"], spec["clusterIP"].text() == "None")
    affinity = spec["sessionAffinity"].choice(("None", "ClientIP"), "None")
    draft.put("session_affinity", spec["sessionAffinity"], affinity == "ClientIP")
    draft.take("publish_not_ready", spec["publishNotReadyAddresses"], Field.boolean)
    draft.list("ports", spec["ports"], map(_port, spec["ports"]))
    return draft


def _port(port: Field) -> Draft:
    draft = Draft(port.expect_keys(("appProtocol", "name", "nodePort", "port", "protocol", "targetPort")))
    draft.take("port", port["port"].required(), Field.integer)
    for key in ("name", "protocol", "targetPort"):
        if port[key].text() not in ("", "0"):
            draft.take(key, port[key])
    return draft
