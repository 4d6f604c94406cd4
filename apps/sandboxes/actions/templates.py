"""Templates and their versions. Building is left to whoever listens for `build_wanted`."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from apps.accounts.actors import Actor
from apps.accounts.audit import audit
from apps.accounts.models import Project, Role
from apps.common import live
from apps.common.errors import Conflict, Forbidden, Invalid, parse
from apps.common.subscriptions import Subscriptions
from apps.kinds import writing
from apps.kinds.rows import discard
from apps.sandboxes import admission, sources
from apps.sandboxes.actions import changes, quotas
from apps.sandboxes.models import Blob, Build, RegistryLogin, Template, TemplateVersion
from apps.sandboxes.signals import build_wanted, schedule_changed
from apps.sandboxes.states import State
from cubespec.messages import TEMPLATE_FORMAT
from cubespec.reasons import Reason
from cubespec.requests import NewSandbox
from cubespec.signals import parse_signal
from cubespec.templates import BASE, BUILT_IN, DEFAULT_TAG, DOCKER, NewRegistryLogin, NewTemplate, Recipe

CONFIG = ("env", "user", "workdir", "entrypoint", "arguments", "stop_signal", "start", "build_settings")
BUILT_IN_CONFIG = {"user": "user"}

delete_template = delete_version = delete_registry_login = writing.delete

# By a version's id, that its build has written to its log or has ended.
build_logs: Subscriptions[int] = Subscriptions("builds")


def require_control(actor: Actor, project: Project | None) -> None:
    if project:
        actor.require(project, Role.MEMBER)
    else:
        actor.require_operator()


def _hold(actor: Actor, template: Template) -> None:
    require_control(actor, template.project)
    if template.project:
        quotas.hold(template.project)


def settings_of(actor: Actor, request: NewTemplate) -> dict[str, Any]:
    """The columns that a request sets."""
    project = None if request.shared else actor.project(request.project)
    parent = (
        sources.find_version(project, request.parent, "parent").template
        if request.parent
        else sources.base_template()
    )
    return request.model_dump(include={"name", "description", "accelerator"}) | {
        "project": project,
        "requests": parent.requests if request.requests is None else request.requests,
        "limits": parent.limits | request.limits,
        "recipe": request.stored_recipe(),
    }


def save_template(actor: Actor, template: Template, *, uses_cache: bool = True) -> None:
    """A recipe that is new or changed is built."""
    writing.save(actor, template, uses_cache=uses_cache)


def check_name(template: Template) -> None:
    # Projects could have a `docker` of their own before there was a built-in one, and theirs comes first.
    if template.project and template.name in set(BUILT_IN) - {DOCKER}:
        raise Invalid({"name": f"{template} is the name of a built-in template"})


def check_template(actor: Actor, template: Template, before: Template | None) -> None:
    """Puts its recipe in the stored form."""
    if not before or before.name != template.name:
        parse(NewTemplate, {"name": template.name})
    try:
        recipe = parse(Recipe, template.recipe)
    except Invalid as refusal:
        raise Invalid({f"recipe.{name}".rstrip("."): it for name, it in refusal.fields.items()}) from None
    template.recipe = recipe.stored_recipe()
    check_name(template)
    if template.is_built_in and (recipe.image or recipe.archive or recipe.parent or recipe.dockerfile):
        raise Invalid({"name": f"{template} is built in, and keeps its source"})
    if template.is_built_in and template.name == BASE and (recipe.has_steps or recipe.start):
        raise Invalid({"name": f"{BASE} is built in; make another template with it as the parent"})
    admission.resolve_resources(
        NewSandbox.model_construct(requests=template.requests, limits=template.limits), template
    )
    is_resized = before and (before.requests, before.limits) != (template.requests, template.limits)
    if template.pool_max and is_resized and not actor.is_operator:
        raise Forbidden(f"Template {template} has a warm pool, so only an operator may change its size.")


@transaction.atomic
def rebuild_template(actor: Actor, template: Template, *, uses_cache: bool = False) -> TemplateVersion:
    _hold(actor, template)
    audit(actor, "build", template)
    return add_version(actor, template, uses_cache=uses_cache)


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


def look_up_again(actor: Actor, version: TemplateVersion) -> TemplateVersion:
    """A version that asks the registry what the image is now. All who ask meanwhile share it."""
    template = Template.objects.select_for_update().get(pk=version.template_id)
    newest = template.versions.select_related("build").latest("number")
    if not newest.is_ready and newest.build.due_at:
        return newest
    return add_version(actor, template, is_lookup=True)


def add_version(
    actor: Actor, template: Template, fields: Mapping[str, Any] | None = None, **options: Any
) -> TemplateVersion:
    """`fields` are the version's, and `options` its build's."""
    recipe = parse(Recipe, template.recipe)
    parent, parents = parent_of(actor, template, recipe), _named_parents(actor, template, recipe)
    template.last_number = Template.objects.select_for_update().get(pk=template.pk).last_number + 1
    template.save(update_fields=["last_number"])
    own = {"tags": stamped([DEFAULT_TAG]), **(fields or {})}
    version = template.versions.create(number=template.last_number, created_by=actor.name, **own)
    if missing := recipe.uploads - add_files(version, recipe.uploads):
        field = next((it for it in ("archive", "context") if getattr(recipe, it) in missing), "files")
        raise Invalid(
            {field: f"there is no upload {min(missing)[:12]}; one that is not used goes after 15 minutes"}
        )
    pinned = template.recipe | ({"parent": str(parent)} if parent else {})
    has_steps = recipe.has_steps or bool(recipe.start)
    build = Build(version=version, recipe=pinned, parents=parents, has_steps=has_steps, **options)
    if not has_steps and parent and parent.is_ready and not parent.start:
        finish_version(
            version, parent.image, configured(config_of(parent), recipe) | {"layers": parent.layers}
        )
    elif not has_steps and template.is_built_in and template.name == BASE:
        finish_version(version, BASE, configured(BUILT_IN_CONFIG, recipe))
    else:
        build.due_at = timezone.now()
        ahead = Build.objects.filter(
            has_steps=has_steps, version__state=TemplateVersion.State.BUILDING
        ).count()
        build.log = f"==> Queued behind {ahead} builds\n" if ahead >= settings.CONCURRENT_BUILDS else ""
    build.save()
    build_wanted.send(Build)
    return version


def stamped(tags: Iterable[str]) -> dict[str, str]:
    return dict.fromkeys(tags, timezone.now().isoformat(timespec="microseconds"))


def add_files(version: TemplateVersion, digests: Collection[str]) -> set[str]:
    """Returns those that the store has. They count against the project's quota from now on."""
    found = list(Blob.objects.select_for_update(no_key=True).order_by("pk").filter(pk__in=digests))
    quotas.charge_files(version.template.project, {blob.pk: blob.size for blob in found})
    version.blobs.add(*found)
    return {blob.pk for blob in found}


def parent_of(actor: Actor, template: Template, recipe: Recipe) -> TemplateVersion | None:
    if recipe.image or recipe.archive or recipe.dockerfile or template.is_built_in:
        return None
    if not recipe.parent:
        return sources.base_template().current
    parent = sources.find_version(template.project, recipe.parent, "parent")
    if parent.template == template and not parent.is_ready:
        raise Invalid({"parent": f"{template} has no version that is ready, so it cannot be its own parent"})
    return parent if parent.pk else first_version(actor, parent.template)


def _named_parents(actor: Actor, template: Template, recipe: Recipe) -> dict[str, str]:
    """A name in a Dockerfile is a template if there is one. The template's own name means the image."""
    parents = {}
    for name in recipe.read_dockerfile().outside_names if recipe.dockerfile else ():
        if (found := sources.version_named(template.project, name)) and found.template != template:
            parents[name] = str(found if found.pk else first_version(actor, found.template))
    return parents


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
    for name, value in {"image": image, "layers": [], **config}.items():
        setattr(version, name, value)
    version.format = TEMPLATE_FORMAT if version.layers else 1  # Nodes of the first release can run that.
    version.key = version.spec(version.template).key
    version.save()
    live.touch("template")
    version.blobs.add(
        *Blob.objects.select_for_update(no_key=True).order_by("pk").filter(pk__in=version.images)
    )


def _keep_only(version: TemplateVersion, digests: Iterable[str]) -> None:
    """Keep only these files and the recipe's uploads, so that the rest no longer counts against the quota."""
    recipe = Build.objects.filter(version=version).values_list("recipe", flat=True).first()
    kept = {*digests, *Recipe.model_validate(recipe or version.template.recipe).uploads}
    version.blobs.remove(*version.blobs.exclude(pk__in=kept))


def drop_if_unchanged(version: TemplateVersion, image: str, config: Mapping[str, Any]) -> bool:
    """Delete a new version that is the same as the current one, and give its sandboxes the current one."""
    template = Template.objects.select_for_update().get(pk=version.template_id)
    same, found = template.current, TemplateVersion(image=image, **config)
    if not (same and same.is_ready and (same.images, config_of(same)) == (found.images, config_of(found))):
        return False
    for sandbox in changes.lock(template_version=version):
        program = admission.program_of(NewSandbox.model_validate(sandbox.request), same)
        changes.write([sandbox], [{"template_version": same, **({} if sandbox.saved_state else program)}])
    for sandbox in changes.lock(next_version=version):
        changes.write([sandbox], [{"next_version": same}])
    Template.objects.filter(pk=template.pk, last_number=version.number).update(last_number=version.number - 1)
    build_logs.send([(version.pk, None)])
    version.delete()
    live.touch("template")
    schedule_changed.send(Template)
    return True


def finish_version(version: TemplateVersion, image: str, config: Mapping[str, Any]) -> None:
    """Mark it ready. Sandboxes that wait for its template get it, unless they named another version."""
    set_contents(
        version, image, {**config, "state": TemplateVersion.State.READY, "reason": "", "message": ""}
    )
    _keep_only(version, version.images)
    build_logs.send([(version.pk, None)])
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
    _keep_only(version, ())
    build_logs.send([(version.pk, None)])
    live.touch("template")
    for sandbox in changes.lock(changes.NOT_DELETED, template_version=version):
        if sandbox.awaits_template:
            changes.write([sandbox], [{}])  # The scheduler then words its reason anew.
        else:
            changes.remove(sandbox, Reason.DELETED, "Its build failed.")
    for sandbox in changes.lock(changes.NOT_DELETED, next_version=version):
        changes.note(sandbox, reason, f"It keeps its image, as {version} failed. {message}", warning=True)
        changes.forget_old_events(sandbox)
    schedule_changed.send(Template)


def remove_version(actor: Actor, version: TemplateVersion) -> None:
    """Delete a locked version, or call its build off if that has not ended."""
    if Build.objects.filter(version=version, version__state=TemplateVersion.State.BUILDING).update(
        is_claimed=False, due_at=None, finished_at=timezone.now(), encrypted_login=""
    ):
        audit(actor, "call_off", version)
        fail_version(version, Reason.BUILD_FAILED, f"{actor.name} called it off.")
        return
    if version.template.is_built_in and version.is_ready and version == version.template.current:
        raise Conflict(f"{version} is the current version of a built-in template.")
    discard(actor, version)


@transaction.atomic
def save_registry_login(actor: Actor, request: NewRegistryLogin) -> RegistryLogin:
    actor.require(project := actor.project(request.project), Role.MEMBER)
    secret = request.model_dump(include={"username", "password"})
    login, _ = RegistryLogin.objects.update_or_create(
        project=project, registry=request.registry, defaults=secret
    )
    audit(actor, "save", login, username=request.username)
    failed = Build.objects.filter(version__template__project=project, version__reason=sources.PULL_FAILED)
    Build.objects.filter(pk__in=list(failed.values_list("pk", flat=True))).update(due_at=timezone.now())
    return login
