"""Templates and their versions. Building is left to whoever listens for `build_wanted`."""

from collections.abc import Mapping
from typing import Any

from django.db import transaction
from django.utils import timezone

from apps.accounts.actions import audit, discard, store
from apps.accounts.actors import Actor
from apps.accounts.models import Project, Role
from apps.common import live
from apps.common.errors import Conflict, Forbidden, Invalid, parse
from apps.sandboxes import admission, sources
from apps.sandboxes.actions import changes
from apps.sandboxes.models import Blob, Build, RegistryLogin, Template, TemplateVersion
from apps.sandboxes.signals import build_wanted, schedule_changed, template_users
from apps.sandboxes.states import State
from cubespec.requests import NewSandbox
from cubespec.signals import parse_signal
from cubespec.templates import BASE, BUILT_IN, DOCKER, NewRegistryLogin, NewTemplate, Recipe

CONFIG = ("env", "user", "workdir", "entrypoint", "arguments", "stop_signal", "start")
BUILT_IN_CONFIG = {"user": "user"}


def require_control(actor: Actor, project: Project | None) -> None:
    if project:
        actor.require(project, Role.MEMBER)
    else:
        actor.require_operator()


def settings_of(actor: Actor, wish: NewTemplate) -> dict[str, Any]:
    """The columns that a wish sets."""
    project = None if wish.shared else actor.project(wish.project)
    parent = (
        sources.find_version(project, wish.parent, "parent").template
        if wish.parent
        else sources.base_template()
    )
    return wish.model_dump(include={"name", "description", "accelerator"}) | {
        "project": project,
        "requests": parent.requests if wish.requests is None else wish.requests,
        "limits": parent.limits | wish.limits,
        "recipe": wish.stored_recipe(),
    }


@transaction.atomic
def save_template(actor: Actor, template: Template) -> None:
    """A recipe that is new or changed is built."""
    require_control(actor, template.project)
    recipe = parse(Recipe, template.recipe or {})
    template.recipe = recipe.stored_recipe()
    # Projects could have a `docker` of their own before there was a built-in one, and theirs comes first.
    if template.project and template.name in set(BUILT_IN) - {DOCKER}:
        raise Invalid({"name": f"{template} is the name of a built-in template"})
    if template.is_built_in and (recipe.image or recipe.archive or recipe.parent):
        raise Invalid({"name": f"{template} is built in, and keeps its source"})
    if template.is_built_in and template.name == BASE and (recipe.has_steps or recipe.start):
        raise Invalid({"name": f"{BASE} is built in; make another template with it as the parent"})
    admission.resolve_resources(
        NewSandbox.model_construct(requests=template.requests, limits=template.limits), template
    )
    stored = Template.objects.select_for_update().filter(pk=template.pk).first()
    is_resized = stored and (stored.requests, stored.limits) != (template.requests, template.limits)
    if stored and stored.pool_max and is_resized and not actor.is_operator:
        raise Forbidden(f"Template {template} has a warm pool, so only an operator may change its size.")
    for name in ("last_number", "pool_min", "pool_max") if stored else ():
        setattr(template, name, getattr(stored, name))
    store(actor, template)
    if not stored or stored.recipe != template.recipe:
        add_version(actor, template)


@transaction.atomic
def rebuild_template(actor: Actor, template: Template) -> TemplateVersion:
    require_control(actor, template.project)
    audit(actor, "build", template)
    return add_version(actor, template)


def first_version(actor: Actor, template: Template) -> TemplateVersion:
    """For a template that is built on first use, or that stands for an image and is not stored yet."""
    if template.pk is None:
        fields = {name: getattr(template, name) for name in ("description", "requests", "limits", "recipe")}
        template, new = Template.objects.get_or_create(
            project=template.project, name=template.name, defaults=fields
        )
        if new:
            audit(actor, "create", template)
    template = Template.objects.select_for_update().get(pk=template.pk)
    return template.current or add_version(actor, template)


def add_version(actor: Actor, template: Template) -> TemplateVersion:
    recipe = parse(Recipe, template.recipe)
    uploads = list(Blob.objects.select_for_update(no_key=True).order_by("pk").filter(pk__in=recipe.uploads))
    if missing := recipe.uploads - {blob.pk for blob in uploads}:
        field = "archive" if recipe.archive in missing else "files"
        raise Invalid(
            {field: f"there is no upload {min(missing)[:12]}; one that is not used goes after 15 minutes"}
        )
    parent = parent_of(actor, template, recipe)
    template.last_number = Template.objects.select_for_update().get(pk=template.pk).last_number + 1
    template.save(update_fields=["last_number"])
    version = template.versions.create(number=template.last_number, created_by=actor.name)
    version.blobs.set(uploads)
    pinned = template.recipe | ({"parent": str(parent)} if parent else {})
    build = Build(version=version, recipe=pinned)
    if recipe.has_steps or recipe.start:
        build.due_at = timezone.now()
    elif parent and parent.is_ready and not parent.start:
        finish_version(version, parent.image, configured(config_of(parent), recipe))
    elif template.is_built_in and template.name == BASE:
        finish_version(version, BASE, configured(BUILT_IN_CONFIG, recipe))
    else:
        build.due_at = timezone.now()
    build.save()
    build_wanted.send(Build)
    return version


def parent_of(actor: Actor, template: Template, recipe: Recipe) -> TemplateVersion | None:
    if recipe.image or recipe.archive or template.is_built_in:
        return None
    if not recipe.parent:
        return sources.base_template().current
    parent = sources.find_version(template.project, recipe.parent, "parent")
    if parent.template == template and not parent.is_ready:
        raise Invalid({"parent": f"{template} has no version that is ready, so it cannot be its own parent"})
    return parent if parent.pk else first_version(actor, parent.template)


def config_of(version: TemplateVersion) -> dict[str, Any]:
    return {name: getattr(version, name) for name in CONFIG}


def configured(source: Mapping[str, Any], recipe: Recipe) -> dict[str, Any]:
    """As in a Dockerfile, a new entrypoint drops the old one's arguments."""
    config = {**source, "env": source.get("env", {}) | recipe.env}
    config |= {"arguments": []} if recipe.entrypoint is not None else {}
    config |= recipe.model_dump(include={"user", "workdir", "entrypoint", "arguments"}, exclude_none=True)
    config |= {"stop_signal": parse_signal(recipe.stop_signal)} if recipe.stop_signal else {}
    if recipe.start is not None:
        readiness = recipe.readiness and recipe.readiness.model_dump(mode="json", exclude_defaults=True)
        start = {"command": recipe.start, "readiness": readiness, "timeout": recipe.start_timeout}
        config["start"] = start if recipe.start else {}
    return config


def set_contents(version: TemplateVersion, image: str, config: Mapping[str, Any]) -> None:
    for name, value in {"image": image, **config}.items():
        setattr(version, name, value)
    version.key = version.spec(version.template).key
    version.save()
    live.touch("template")
    version.blobs.add(*Blob.objects.select_for_update(no_key=True).order_by("pk").filter(pk=image))


def finish_version(version: TemplateVersion, image: str, config: Mapping[str, Any]) -> None:
    """Those who wait for its template get it, unless they asked for another by its number or image."""
    set_contents(
        version, image, {**config, "state": TemplateVersion.State.READY, "reason": "", "message": ""}
    )
    for sandbox in changes.lock(template=version.template_id, state=State.PENDING):
        request = NewSandbox.model_validate(sandbox.request)
        moves_on = sandbox.awaits_template and not request.pins_a_version
        if moves_on and request.image:
            moves_on = sources.version_for_image(sandbox.project, request.image) == version
        if moves_on or sandbox.template_version == version:
            program = {} if sandbox.saved_state else admission.program_of(request, version)
            changes.write([sandbox], [{"template_version": version, **program}])
    unbuilt = version.template.versions.exclude(state=TemplateVersion.State.READY)
    for sandbox in changes.lock(next_version__in=list(unbuilt)):
        if sources.version_for_image(sandbox.project, sandbox.request["image"]) == version:
            changes.write([sandbox], [{"next_version": version}])
    schedule_changed.send(Template)


def fail_version(version: TemplateVersion, reason: str, message: str) -> None:
    version.state, version.reason, version.message = TemplateVersion.State.FAILED, reason, message
    version.save()
    live.touch("template")
    for sandbox in changes.lock(changes.NOT_DELETED, template_version=version):
        if sandbox.awaits_template:
            changes.write([sandbox], [{}])  # The scheduler then words its reason anew.
        else:
            changes.remove(sandbox, "Deleted", "Its build failed.")
    for sandbox in changes.lock(changes.NOT_DELETED, next_version=version):
        changes.note(sandbox, reason, f"It keeps its image, as {version} failed. {message}", warning=True)
        changes.forget_old_events(sandbox)
    schedule_changed.send(Template)


@transaction.atomic
def delete_template(actor: Actor, template: Template) -> None:
    require_control(actor, template.project)
    if template.is_built_in:
        raise Conflict(f"The template {template} is built in.")
    if users := [
        name for _, names in template_users.send(Template, template=template) for name in names or ()
    ]:
        raise Conflict(f"{template} is in use by {', '.join(users[:10])}.", code="in_use")
    discard(actor, template)


@transaction.atomic
def delete_version(actor: Actor, version: TemplateVersion) -> None:
    """One that is being built is called off."""
    require_control(actor, version.template.project)
    if Build.objects.filter(version=version, version__state=TemplateVersion.State.BUILDING).update(
        is_claimed=False, due_at=None
    ):
        audit(actor, "call_off", version)
        fail_version(version, "BuildFailed", f"{actor.name} called it off.")
        return
    if version.template.is_built_in and version.is_ready and version == version.template.current:
        raise Conflict(f"{version} is the current version of a built-in template.")
    discard(actor, version)


@transaction.atomic
def save_registry_login(actor: Actor, wish: NewRegistryLogin) -> RegistryLogin:
    actor.require(project := actor.project(wish.project), Role.MEMBER)
    secret = wish.model_dump(include={"username", "password"})
    login, _ = RegistryLogin.objects.update_or_create(
        project=project, registry=wish.registry, defaults=secret
    )
    audit(actor, "save", login, username=wish.username)
    failed = Build.objects.filter(version__template__project=project, version__reason=sources.PULL_FAILED)
    Build.objects.filter(pk__in=list(failed.values_list("pk", flat=True))).update(due_at=timezone.now())
    return login


@transaction.atomic
def delete_registry_login(actor: Actor, login: RegistryLogin) -> None:
    actor.require(login.project, Role.MEMBER)
    discard(actor, login)
