"""Quotas and shares."""

from cubespec.kinds.resource_quota import HARD
from cubespec.manifests.drafts.derived import with_metadata
from cubespec.manifests.drafts.draft import Draft, Reader, refuse
from cubespec.manifests.field import Field
from cubespec.manifests.objects import Manifest

_BOUNDS = {key: name for name, key in HARD.items()} | {
    "cpu": "cpu",
    "memory": "memory",
    "count/pods": "sandboxes",
    "limits.ephemeral-storage": "disk",
}
_SHARE: dict[str, Reader] = {
    "cpu": Field.text,
    "memory": Field.text,
    "weight": Field.number,
    "timeSlice": Field.text,
}


def draft_quota(manifest: Manifest) -> Draft:
    spec, draft = (
        manifest.spec(frozenset({"hard", "scopes", "scopeSelector", "priorityClasses"})),
        with_metadata(manifest),
    )
    refuse(spec, {"scopes scopeSelector": "a quota covers all of its project's sandboxes"})
    draft.take("priority_classes", spec["priorityClasses"], Field.words)
    for key, amount in spec["hard"].entries().items():
        if not (name := _BOUNDS.get(key)):
            amount.warn(f"is ignored: a quota bounds only {', '.join(HARD.values())}")
        elif name in draft.data:
            raise amount.error(f"is the same bound as {HARD[name]}; give only one")
        else:
            draft.take(name, amount, (lambda it: it.parsed(_count)) if name == "sandboxes" else Field.text)
    return draft


def _count(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 10):
        raise ValueError("must be a whole number")
    return int(text)


def draft_share(manifest: Manifest) -> Draft:
    draft = with_metadata(manifest)
    draft.take_each(manifest.spec(frozenset(_SHARE)).expect_keys(_SHARE, strict=True), _SHARE)
    return draft
