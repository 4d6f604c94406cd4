"""The SDK's writes to templates."""

from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db import transaction
from django.utils import timezone

from apps.accounts.actors import Actor
from apps.accounts.audit import audit
from apps.accounts.models import Role
from apps.common import live
from apps.common.errors import Conflict, Invalid, Missing, parse
from apps.e2b.models import PendingBuild
from apps.e2b.templates import names, sdk_requests
from apps.kinds import writing
from apps.sandboxes import sources
from apps.sandboxes.actions import quotas, templates
from apps.sandboxes.models import Template, TemplateVersion
from cubespec.templates import DEFAULT_TAG, NewTemplate

PENDING_FOR = timedelta(hours=6)
MAX_PENDING = 10_000
MAX_TAGS = 1000


@transaction.atomic
def reserve(actor: Actor, request: sdk_requests.NewBuild) -> PendingBuild:
    actor.require(project := actor.project(), Role.MEMBER)
    if request.team_id not in ("", project.name):
        raise Invalid({"teamID": f"this key is for the project {project}"})
    name, tag = names.split(request.name or request.alias)
    parse(NewTemplate, {"name": name})
    tags = parse(
        sdk_requests.NewBuild, {"tags": list(dict.fromkeys([*filter(None, [tag]), *request.tags]))}
    ).tags
    templates.check_name(Template(project=project, name=name))
    if project.snapshots.filter(name=name).exists():
        raise Conflict(f"There is a snapshot named {name}.")
    pending = PendingBuild.objects.filter(project=project)
    pending.filter(created_at__lt=timezone.now() - PENDING_FOR).delete()
    if pending.count() >= MAX_PENDING:
        raise Conflict(
            f"Project {project} has {MAX_PENDING} builds that were never started.", code="too_many"
        )
    return pending.create(project=project, name=name, tags=tags or [DEFAULT_TAG], limits=request.limits)


@transaction.atomic
def start(actor: Actor, uid: UUID, request: sdk_requests.Steps) -> None:
    """A second call, which is the SDK's retry, changes nothing."""
    actor.require(project := actor.project(), Role.MEMBER)
    quotas.lock_project(project)  # Many may make one template.
    if not (pending := PendingBuild.objects.filter(project=project, pk=uid).first()):
        if TemplateVersion.objects.filter(template__project=project, uid=uid).exists():
            return
        raise Missing(f"The build {uid} does not exist.")
    recipe = request.as_recipe(project)

    def settings(known: Template) -> dict[str, Any]:
        limits = known.limits | pending.limits
        requests = {name: min(it, limits.get(name, it)) for name, it in known.requests.items()}
        return {"recipe": recipe, "limits": limits, "requests": requests}

    if known := project.templates.filter(name=pending.name).first():
        template = writing.update(actor, Template, known.pk, settings, builds=False)
    else:
        values = settings(Template(requests=sources.base_template().requests))
        template = writing.create(
            actor, Template, {"project": project, "name": pending.name, **values}, builds=False
        )
    fields = {"uid": uid, "tags": templates.stamped(pending.tags), "limits": pending.limits}
    login = request.from_image_registry.as_ours() if request.from_image_registry else {}
    templates.add_version(actor, template, fields, uses_cache=not request.force, login=login)
    pending.delete()


def _locked_versions(actor: Actor, template: Template) -> list[TemplateVersion]:
    templates.require_control(actor, template.project)
    return list(template.versions.select_for_update())


@transaction.atomic
def assign_tags(actor: Actor, target: str, tags: list[str]) -> TemplateVersion:
    version = names.version_named(actor.project(), target)
    if not version.pk or version.state == TemplateVersion.State.FAILED:
        raise Conflict(f"{target[:300]} has not been built, so it cannot be tagged.")
    versions = _locked_versions(actor, version.template)
    if len({*tags, *(tag for it in versions for tag in it.tags)}) > MAX_TAGS:
        raise Conflict(f"A template may have at most {MAX_TAGS} tags.", code="too_many")
    for it in versions:
        if it == version:
            _set_tags(it, it.tags | templates.stamped(tags))
    audit(actor, "tag", version, tags=tags)
    return version


@transaction.atomic
def remove_tags(actor: Actor, name: str, tags: list[str]) -> None:
    if DEFAULT_TAG in tags:
        raise Invalid({"tags": f"{DEFAULT_TAG} cannot be removed; assign it to another build"})
    template = names.template_named(actor.project(), name)
    for version in _locked_versions(actor, template):
        if version.tags.keys() & tags:
            _set_tags(version, {tag: since for tag, since in version.tags.items() if tag not in tags})
    audit(actor, "untag", template, tags=tags)


def _set_tags(version: TemplateVersion, tags: dict[str, str]) -> None:
    TemplateVersion.objects.filter(pk=version.pk).update(tags=tags)
    live.touch("template")
