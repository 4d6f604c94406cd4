"""The kinds that sandboxes depend on."""

from cubespec.manifests import known_fields
from cubespec.manifests.drafts.draft import Draft, Reader, ignore, quantities, refuse, shaped
from cubespec.manifests.field import Field
from cubespec.manifests.objects import Manifest
from cubespec.placement import LabelSelector, Taints
from cubespec.probes import Probe
from cubespec.profiles import ProfileSpec
from cubespec.templates import SdkStep

_PRIORITY_CLASS: dict[str, Reader] = {
    **dict.fromkeys(("preemptionPolicy", "description"), Field.text),
    **dict.fromkeys(("globalDefault", "terminateIfPauseFails"), Field.boolean),
    "value": Field.integer,
}
_BUDGET: dict[str, Reader] = {
    **dict.fromkeys(("minAvailable", "maxUnavailable"), Field.share),
    "selector": shaped(LabelSelector),
}
TEMPLATE_FIELDS: dict[str, Reader] = {
    **dict.fromkeys(
        ("description", "accelerator", "image", "archive", "parent", "user", "workdir", "stopSignal"),
        Field.text,
    ),
    **dict.fromkeys(
        ("packages", "pythonPackages", "commands", "entrypoint", "arguments", "start"), Field.words
    ),
    **dict.fromkeys(("requests", "limits"), quantities),
    **dict.fromkeys(("dockerfile", "context", "ignore", "target"), Field.text),
    **dict.fromkeys(("env", "buildArgs"), Field.texts),
    "sdkSteps": lambda listed: list(map(shaped(SdkStep), listed)),
    "shared": Field.boolean,
    "files": lambda listed: [file.texts() for file in listed],
    "readiness": shaped(Probe),
    "startTimeout": Field.integer,
}


def _unlabelled(manifest: Manifest) -> Draft:
    ignore(manifest.metadata, "labels annotations", f"is ignored: a {manifest.kind} has none here")
    return Draft.named(manifest)


def _labelled(manifest: Manifest) -> Draft:
    ignore(manifest.metadata, "annotations", f"is ignored: a {manifest.kind} has none here")
    draft = Draft.named(manifest)
    draft.take("labels", manifest.metadata["labels"], Field.labels)
    return draft


def draft_project(manifest: Manifest) -> Draft:
    ignore(manifest.spec(frozenset(["finalizers"])), "finalizers")
    return _unlabelled(manifest)


def draft_priority_class(manifest: Manifest) -> Draft:
    manifest.expect_keys(known_fields.PRIORITY_CLASS)
    draft = _unlabelled(manifest)
    draft.take_each(manifest.root, _PRIORITY_CLASS)
    return draft


def draft_profile(manifest: Manifest) -> Draft:
    manifest.expect_keys(known_fields.OBJECT)
    draft = _unlabelled(manifest)
    draft.take("spec", manifest.root["spec"].required(), shaped(ProfileSpec))
    return draft


def draft_template(manifest: Manifest) -> Draft:
    manifest.expect_keys(known_fields.OBJECT)
    draft = _unlabelled(manifest)
    draft.take_each(manifest.root["spec"].expect_keys(TEMPLATE_FIELDS, strict=True), TEMPLATE_FIELDS)
    return draft


def draft_budget(manifest: Manifest) -> Draft:
    spec, draft = manifest.spec(known_fields.BUDGET_SPEC), _unlabelled(manifest)
    ignore(spec, "unhealthyPodEvictionPolicy")
    draft.take_each(spec, _BUDGET)
    return draft


def draft_node(manifest: Manifest) -> Draft:
    spec, status, draft = manifest.spec(known_fields.NODE_SPEC), manifest.root["status"], _labelled(manifest)
    ignore(spec, "configSource externalID podCIDR podCIDRs providerID")
    draft.take("taints", spec["taints"], shaped(Taints))
    draft.take("cordoned", spec["unschedulable"], Field.boolean)
    if not (cap := spec["allocatableCap"]):
        cap = status.expect_keys(known_fields.NODE_STATUS)["allocatable"] or status["capacity"]
    draft.take("allocatable_cap", cap, quantities)
    return draft


def draft_volume(manifest: Manifest) -> Draft:
    spec, draft = manifest.spec(known_fields.CLAIM_SPEC), _labelled(manifest)
    refuse(spec, {"dataSource dataSourceRef selector": "a volume starts empty"})
    ignore(spec, "storageClassName volumeAttributesClassName volumeName")
    spec["volumeMode"].choice(["Filesystem"], "Filesystem")
    for mode in spec["accessModes"]:
        if mode.text() == "ReadWriteOncePod":
            raise mode.error("is not supported: the sandboxes of a node can share a volume")
        if mode.choice(("ReadWriteOnce", "ReadWriteMany", "ReadOnlyMany"), "") != "ReadWriteOnce":
            mode.warn("is taken as ReadWriteOnce: all of its users run on one node")
    resources = spec["resources"].expect_keys(("requests", "limits"))
    ignore(resources, "limits")
    draft.take("size", resources["requests"].expect_keys(["storage"])["storage"].required())
    return draft
