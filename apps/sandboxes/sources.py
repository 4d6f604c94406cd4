"""Finds the version of a template that a request names."""

import hashlib
import re

from django.db.models import F, Q, QuerySet

from apps.accounts.actors import Actor
from apps.accounts.models import Project
from apps.common.errors import Invalid
from apps.sandboxes.models import Template, TemplateVersion
from cubespec.images import validate_image
from cubespec.placement.base import advise
from cubespec.reasons import Reason
from cubespec.templates import BASE, DEFAULT_TAG, DOCKER

# A build that failed so is tried again for as long as a sandbox waits for it.
PULL_FAILED = Reason.IMAGE_PULL_BACK_OFF


def usable_templates(project: Project | None) -> QuerySet[Template]:
    """A project's own comes before a shared one of the same name."""
    usable = Template.objects.filter(Q(project=None) | Q(project=project))
    return usable.order_by(F("project").desc(nulls_last=True), "name")


def visible_to(actor: Actor) -> Q:
    return Q(project=None) | Q(project__in=actor.projects())


def visible_templates(actor: Actor) -> QuerySet[Template]:
    return Template.objects.filter(visible_to(actor))


def visible_keys(actor: Actor, **_: object) -> list[str]:
    return list(
        TemplateVersion.objects.filter(template__in=visible_templates(actor)).values_list("key", flat=True)
    )


def base_template() -> Template:
    return Template.objects.get(project=None, name=BASE)


def _version(template: Template, number: str = "") -> TemplateVersion | None:
    """One that has never been built gets a version that is not yet stored."""
    if re.fullmatch("[0-9]{1,9}", number) and (version := template.versions.filter(number=number).first()):
        return version
    if re.fullmatch("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", number):
        return template.versions.filter(uid=number).first()
    if number not in ("", DEFAULT_TAG) and (version := template.tagged().get(number)):
        return version
    return (
        template.current or TemplateVersion(template=template)
        if number in ("", "latest", DEFAULT_TAG)
        else None
    )


def version_named(project: Project | None, reference: str) -> TemplateVersion | None:
    """By `NAME`, or `NAME:` and a number, a tag or the E2B SDK's build id."""
    name, _, number = reference.partition(":")
    template = usable_templates(project).filter(name=name).first()
    return _version(template, number) if template else None


def find_version(project: Project | None, reference: str, field: str = "template") -> TemplateVersion:
    name, _, number = reference.partition(":")
    if not (template := usable_templates(project).filter(name=name).first()):
        advice = advise(name, usable_templates(project).values_list("name", flat=True)[:50])
        raise Invalid({field: f"there is no template {name!r}; {advice}"})
    if not (version := _version(template, number)):
        raise Invalid({field: f"template {name} has no version {number}"})
    return version


def version_for_image(project: Project, reference: str) -> TemplateVersion:
    """A template of that name, or one built from that image, or else a new one that is not yet stored."""
    usable, version = usable_templates(project), version_named(project, reference)
    # Until that template was built in, `docker` meant the image. It still does for a project that pulled it.
    if version and not (version.template.name == DOCKER and version.template.is_built_in):
        return version
    try:
        spellings = {validate_image(reference), reference.removesuffix(":latest"), f"{reference}:latest"}
    except ValueError as error:
        raise Invalid({"image": str(error)}) from None
    built = TemplateVersion.objects.filter(template__in=usable, build__recipe__image__in=spellings)
    fitting = [
        it
        for it in built.select_related("build", "template")
        if len(it.build.recipe) == 1 or it.state != it.State.FAILED  # Its own steps may be to blame.
        if "sdk_steps" not in it.build.recipe  # It has another user, and is one of many on that image.
    ]
    plainest = min(fitting, key=lambda it: (not it.is_ready, len(it.build.recipe), -it.pk), default=None)
    return plainest or version or TemplateVersion(template=_template_of(project, reference))


def stands_for_image(template: Template) -> bool:
    """Whether it was made for a sandbox that named an image, and nobody has changed its recipe."""
    return list(template.recipe) == ["image"] and template.name == _name_for(template.recipe["image"])


def _name_for(reference: str) -> str:
    readable = re.sub("[^a-z0-9]+", "-", reference.rpartition("/")[2].partition("@")[0].lower())
    return f"{readable[:30].strip('-')}-{hashlib.sha256(reference.encode()).hexdigest()[:6]}"


def _template_of(project: Project, reference: str) -> Template:
    base = base_template()
    return Template(
        project=project,
        name=_name_for(reference),
        description=f"The image {reference}",
        requests=base.requests,
        limits=base.limits,
        recipe={"image": reference},
    )
