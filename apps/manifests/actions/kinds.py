"""Applies one object. A kind that needs more than the usual way registers its own, by its request's type."""

from functools import singledispatch
from typing import Any

from apps.accounts.actors import Actor
from apps.kinds import writing
from apps.kinds.binding import binding_for
from apps.manifests.actions.merging import Merge, Result, differs
from cubespec.kinds import by_manifest_kind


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
    if not differs(known, values):
        return Result.UNCHANGED
    writing.update(actor, binding.model, known.pk, values)
    return Result.CONFIGURED
