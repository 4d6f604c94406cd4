"""The rows of each kind that an actor may see. Every page starts from these."""

from collections.abc import Callable
from typing import Any

from django.contrib.auth.models import User
from django.db.models import Model, QuerySet

from apps.accounts.actors import Actor, Row
from apps.accounts.api import visible_tokens
from apps.accounts.models import AuditEntry, Membership, Project, Role, Token
from apps.deployments.models import Autoscaler, Deployment
from apps.nodes.models import Node
from apps.sandboxes.models import (
    Event,
    PriorityClass,
    RegistryLogin,
    Sandbox,
    Snapshot,
    Template,
    TemplateVersion,
    Volume,
)
from apps.sandboxes.sources import visible_templates
from apps.scheduling.models import DisruptionBudget, Profile

Rule = Callable[[Actor], QuerySet[Any]]


def _shared(model: type[Model]) -> Rule:
    return lambda _: model._default_manager.all()


def _owned(model: type[Model], role: Role = Role.VIEWER, **conditions: Any) -> Rule:
    return lambda actor: actor.narrow(model._default_manager.filter(**conditions), role=role).select_related(
        "project"
    )


RULES: dict[type[Model], Rule] = {
    AuditEntry: _owned(AuditEntry, Role.ADMIN),
    Autoscaler: _owned(Autoscaler),
    Deployment: _owned(Deployment),
    DisruptionBudget: _owned(DisruptionBudget),
    Event: lambda actor: actor.narrow(Event.objects.all()),
    Membership: _owned(Membership),
    Node: _shared(Node),
    PriorityClass: _shared(PriorityClass),
    Profile: _shared(Profile),
    Project: Actor.projects,
    RegistryLogin: _owned(RegistryLogin),
    Sandbox: lambda actor: actor.narrow(Sandbox.objects.select_related("project", "node")),
    Snapshot: _owned(Snapshot, expires_at=None),
    Template: lambda actor: visible_templates(actor).select_related("project"),
    TemplateVersion: lambda actor: TemplateVersion.objects.filter(template__in=visible_templates(actor)),
    Token: visible_tokens,
    User: lambda actor: User.objects.order_by("username") if actor.is_operator else User.objects.none(),
    Volume: _owned(Volume, deleted=False),
}


def visible(actor: Actor, model: type[Row]) -> QuerySet[Row]:
    return RULES[model](actor)
