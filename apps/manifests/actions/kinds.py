"""Applies one object. A kind that needs more than the usual way registers its own, by its request's type."""

from functools import singledispatch
from typing import Any

from apps.accounts.actors import Actor
from apps.kinds import writing
from apps.kinds.binding import binding_for
from apps.manifests.actions.merging import Merge, Result, differs
from cubespec.kinds import by_manifest_kind
from cubespec.quotas import NewResourceQuota
from cubespec.shares import NewShare

_KEPT = object()


@singledispatch
def apply_request(request: Any, actor: Actor, manifest_kind: str) -> Result:
    kind = by_manifest_kind()[manifest_kind]
    binding = binding_for(kind)
    values = binding.requested(actor, request)
    identity = {name: values[name] for name in ("name", "project") if name in values}
    if not (known := binding.visible(actor).filter(**identity).first()):
        made = writing.create(actor, binding.model, values)
        if kind.has_labels:
            Merge(made, request)
        return Result.CREATED
    if kind.in_project:
        binding.require(actor, known)
    known = writing.lock(known)
    values |= binding.requested(actor, request, known)
    if kind.has_labels:
        merge = Merge(known, request)
        values |= {name: merge.mapping(name) for name in values.keys() & {"labels", "annotations"}}
        if "suspend" in type(request).model_fields:  # A manifest that no longer says so ends a suspension.
            values["suspend"] = bool(merge.value("suspend", present=known.suspend, cleared=False))
    if not differs(known, values):
        return Result.UNCHANGED
    writing.update(actor, binding.model, known.pk, values)
    return Result.CONFIGURED


@apply_request.register
def apply_to_project(request: NewResourceQuota | NewShare, actor: Actor, manifest_kind: str) -> Result:
    """A project has one of these, whatever its name. A manifest sets only what it states."""
    binding = binding_for(by_manifest_kind()[manifest_kind])
    values = binding.requested(actor, request)
    if not (known := binding.visible(actor).filter(project=values.pop("project")).first()):
        Merge(writing.create(actor, binding.model, binding.requested(actor, request)), request)
        return Result.CREATED
    binding.require(actor, known)
    known, stated = writing.lock(known), request.model_fields_set - {"name"}
    if known.name in (request.name, "default"):  # Then what its last version stated is taken back.
        merge = Merge(known, request)
        stated = {it for it in values if merge.value(it, present=_KEPT, cleared=None) is not _KEPT}
    if not differs(known, values := {name: value for name, value in values.items() if name in stated}):
        return Result.UNCHANGED
    writing.update(actor, binding.model, known.pk, values)
    return Result.CONFIGURED
