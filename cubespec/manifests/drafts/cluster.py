"""The kinds that sandboxes depend on."""

from cubespec.budgets import NewBudget
from cubespec.labels import IDLE_AFTER
from cubespec.manifests import known_fields
from cubespec.manifests.drafts.derived import readers_of, with_metadata
from cubespec.manifests.drafts.draft import Draft, ignore, quantities, refuse, shaped
from cubespec.manifests.field import Field
from cubespec.manifests.objects import Manifest
from cubespec.placement import Taints
from cubespec.profiles import ProfileSpec
from cubespec.requests import NewPriorityClass
from cubespec.templates import NewTemplate

TEMPLATE_FIELDS = readers_of(NewTemplate) | {"files": lambda listed: [file.texts() for file in listed]}


def draft_project(manifest: Manifest) -> Draft:
    ignore(manifest.spec(frozenset(["finalizers"])), "finalizers")
    draft, metadata = Draft.named(manifest), manifest.metadata
    draft.take("idle_after", metadata["annotations"][IDLE_AFTER])
    is_all_taken = metadata["annotations"].entries().keys() == {IDLE_AFTER}
    ignore(
        metadata, "labels" if is_all_taken else "labels annotations", "is ignored: a Namespace has none here"
    )
    return draft


def draft_priority_class(manifest: Manifest) -> Draft:
    manifest.expect_keys(known_fields.PRIORITY_CLASS)
    draft = with_metadata(manifest)
    draft.take_each(manifest.root, readers_of(NewPriorityClass))
    return draft


def draft_profile(manifest: Manifest) -> Draft:
    manifest.expect_keys(known_fields.OBJECT)
    draft = with_metadata(manifest)
    draft.take("spec", manifest.root["spec"].required(), shaped(ProfileSpec))
    return draft


def draft_template(manifest: Manifest) -> Draft:
    manifest.expect_keys(known_fields.OBJECT)
    draft = with_metadata(manifest)
    draft.take_each(manifest.root["spec"].expect_keys(TEMPLATE_FIELDS, strict=True), TEMPLATE_FIELDS)
    return draft


def draft_budget(manifest: Manifest) -> Draft:
    spec, draft = manifest.spec(known_fields.BUDGET_SPEC), with_metadata(manifest)
    ignore(spec, "unhealthyPodEvictionPolicy")
    draft.take_each(spec, readers_of(NewBudget))
    return draft


def draft_node(manifest: Manifest) -> Draft:
    spec, status, draft = (
        manifest.spec(known_fields.NODE_SPEC),
        manifest.root["status"],
        with_metadata(manifest),
    )
    ignore(spec, "configSource externalID podCIDR podCIDRs providerID")
    draft.take("taints", spec["taints"], shaped(Taints))
    draft.take("cordoned", spec["unschedulable"], Field.boolean)
    if not (cap := spec["allocatableCap"]):
        cap = status.expect_keys(known_fields.NODE_STATUS)["allocatable"] or status["capacity"]
    draft.take("allocatable_cap", cap, quantities)
    return draft


def draft_volume(manifest: Manifest) -> Draft:
    spec, draft = manifest.spec(known_fields.CLAIM_SPEC), with_metadata(manifest)
    draft.take("size", claim_size(spec))
    return draft


def claim_size(spec: Field) -> Field:
    """Also checks the rest of a claim's `spec`."""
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
    return resources["requests"].expect_keys(["storage"])["storage"].required()
