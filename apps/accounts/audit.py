"""Writes the audit log."""

from typing import Any

from django.db import models

from apps.accounts.actors import Actor
from apps.accounts.models import AuditEntry, Project
from apps.common import live


def audit(actor: Actor, verb: str, target: models.Model, /, **details: Any) -> None:
    """Record a change, and tell the pages that show its kind."""
    audit_use(actor, verb, target, **details)
    live.touch(str(target._meta.model_name))


def audit_use(actor: Actor, verb: str, target: models.Model, /, **details: Any) -> None:
    project = target if isinstance(target, Project) else getattr(target, "project", None)
    action = f"{target._meta.model_name}.{verb}"
    AuditEntry.objects.create(
        actor=actor.name,
        project=project,
        project_name=project.name if project else "",
        action=action,
        target=str(target)[:400],
        details=details,
    )
    live.touch("auditentry")
