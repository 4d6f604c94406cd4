"""The requests that deployments, stateful sets and jobs keep in `sandbox`, and make sandboxes from."""

import contextlib
from typing import Any

from django.db.models import Model, QuerySet

from apps.accounts.models import Project
from apps.common.errors import Invalid, parse
from apps.kinds.binding import binding_of
from apps.sandboxes import admission
from apps.sandboxes.models import PriorityClass, Sandbox, Snapshot, Template, TemplateVersion, Volume
from cubespec.deployments import is_pod_template
from cubespec.requests import NewSandbox


def admitted(project: Project, request: NewSandbox, field: str = "sandbox") -> Sandbox:
    """A sandbox as the request would make it. A refusal names the owner's field."""
    try:
        return admission.admit(project, request, is_pod=is_pod_template(request))
    except Invalid as refusal:
        raise Invalid({f"{field}.{name}": text for name, text in refusal.fields.items()}) from None


def _needs(row: Any, other: Model) -> bool:
    """Whether it could make no sandbox without the other."""
    match other:
        case Volume():
            mounted = {mount.get("volume") for mount in row.sandbox.get("mounts", ())}
            return other.name in mounted - {it["name"] for it in getattr(row, "claims", ())}
        case PriorityClass():
            return bool(row.sandbox.get("priority_class") == other.name)
        case Snapshot():
            return bool(row.sandbox.get("snapshot") == other.name)
    with contextlib.suppress(Invalid):
        replica = parse(NewSandbox, row.sandbox)
        version = admission.version_for(row.project, replica)
        return version.template == other or (replica.pins_a_version and version == other)
    return False


def users_among(owners: QuerySet[Any], other: Model) -> list[str]:
    if not isinstance(other, Volume | PriorityClass | Snapshot | Template | TemplateVersion):
        return []
    rows = owners.select_related("project")
    if project := binding_of(type(other)).project_of(other):
        return [it.owner for it in rows.filter(project=project) if _needs(it, other)]
    return [f"{it.owner} of project {it.project}" for it in rows if _needs(it, other)]
