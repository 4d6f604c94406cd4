"""The SDK writes `team/name:tag`. A template's id is its name, and a build's is its version's `uid`."""

import re
from typing import Annotated

from pydantic import Field

from apps.accounts.models import Project
from apps.common.errors import Missing
from apps.sandboxes import sources
from apps.sandboxes.models import Template, TemplateVersion
from cubespec.fields import TAG

Tag = Annotated[str, Field(pattern=f"^{TAG}$")]
Tags = Annotated[list[Tag], Field(max_length=100)]


def split(reference: str) -> tuple[str, str]:
    """Its name, in lower case as at E2B, and its tag."""
    name, _, tag = re.sub("[\0\ud800-\udfff]", "?", reference[:600]).rpartition("/")[2].partition(":")
    return name.lower(), tag


def template_named(project: Project, reference: str) -> Template:
    if not (template := sources.usable_templates(project).filter(name=(name := split(reference)[0])).first()):
        raise Missing(f"The template {name!r} does not exist.")
    return template


def version_named(project: Project, reference: str) -> TemplateVersion:
    """Here a tag such as `2` comes before the version with that number."""
    template, tag = template_named(project, reference), split(reference)[1]
    tagged = template.tagged().get(tag) if tag.isdecimal() else None
    if not (version := tagged or sources.version_named(project, f"{template.name}:{tag}")):
        raise Missing(f"The tag {tag!r} does not exist for the template {template.name!r}.")
    return version


def as_reference(project: Project, reference: str) -> str:
    """In our own words. With a tag it names the version that has that now."""
    name, tag = split(reference)
    version = version_named(project, reference)
    return str(version) if version.pk and tag not in ("", "default") else name
