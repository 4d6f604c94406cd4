"""Writes the audit log."""

from collections.abc import Iterable
from typing import Any

from django.db import models

from apps.accounts.actors import Actor
from apps.accounts.models import AuditEntry, Project
from apps.common import bulk, live


def audit(actor: Actor, verb: str, target: models.Model, /, **details: Any) -> None:
    """Record a change, and tell the pages that show its kind."""
    audit_use(actor, verb, target, **details)
    live.touch(str(target._meta.model_name))


def _entry(actor: Actor, verb: str, target: models.Model, details: dict[str, Any]) -> AuditEntry:
    project = target if isinstance(target, Project) else getattr(target, "project", None)
    return AuditEntry(
        actor=actor.name,
        project=project,
        project_name=project.name if project else "",
        action=f"{target._meta.model_name}.{verb}",
        target=str(target)[:400],
        details=details,
    )


def audit_use(actor: Actor, verb: str, target: models.Model, /, **details: Any) -> None:
    _entry(actor, verb, target, details).save()
    live.touch("auditentry")


def audit_all(actor: Actor, verb: str, targets: Iterable[models.Model], /, **details: Any) -> None:
    """An entry for each, in one query. The caller announces the change itself."""
    columns = [it.attname for it in AuditEntry._meta.concrete_fields if not it.primary_key]
    entries = (vars(_entry(actor, verb, it, details)) for it in targets)
    bulk.insert(AuditEntry, [{name: entry[name] for name in columns} for entry in entries])
    live.touch("auditentry")
