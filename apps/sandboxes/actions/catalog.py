"""Templates and priority classes. A sandbox copies what it needs of them when it is made."""

from typing import Any

from django.db import transaction

from apps.accounts.actions import discard, store
from apps.accounts.actors import Actor
from apps.common.errors import Conflict, Invalid, parse
from apps.sandboxes.admission import resolve_resources
from apps.sandboxes.models import PriorityClass, Template
from cubespec.messages import TemplateSpec
from cubespec.requests import NewPriorityClass, NewSandbox, NewTemplate, Program
from cubespec.sizes import SMALLEST

BASE_TEMPLATE = "base"


def settings_of(actor: Actor, wish: NewTemplate) -> dict[str, Any]:
    """The columns that a wish sets."""
    base = Template.objects.get(name=BASE_TEMPLATE)
    return wish.model_dump() | {
        "project": actor.project(wish.project) if wish.project else None,
        "requests": base.requests if wish.requests is None else wish.requests,
        "limits": base.limits | wish.limits,
    }


@transaction.atomic
def save_template(actor: Actor, template: Template) -> None:
    """`requests` and `limits` may hold quantities as people write them."""
    actor.require_operator()
    if template.name == BASE_TEMPLATE and (template.project or template.image != BASE_TEMPLATE):
        raise Invalid(
            {"name": f"the template {BASE_TEMPLATE} is built in, and keeps its image and its project"}
        )
    fields = {name: getattr(template, name) or {} for name in ("env", "requests", "limits")}
    defaults = parse(NewSandbox, {"name": template.name, "user": template.user, **fields})
    for name in ("entrypoint", "arguments"):
        setattr(template, name, parse(Program, {"command": getattr(template, name) or []}).command)
    if missing := SMALLEST.keys() - defaults.limits.keys():
        raise Invalid({"limits": f"give {', '.join(sorted(missing))} too"})
    resolve_resources(defaults, Template(limits=defaults.limits))
    template.env, template.requests, template.limits = defaults.env, defaults.requests, defaults.limits
    parse(TemplateSpec, {"name": template.name, "image": template.image, "limits": template.limits})
    store(actor, template)


@transaction.atomic
def delete_template(actor: Actor, template: Template) -> None:
    actor.require_operator()
    if template.name == BASE_TEMPLATE:
        raise Conflict(f"The template {BASE_TEMPLATE} is built in.")
    discard(actor, template)


@transaction.atomic
def save_priority_class(actor: Actor, priority_class: PriorityClass) -> None:
    actor.require_operator()
    parse(NewPriorityClass, {name: getattr(priority_class, name) for name in NewPriorityClass.model_fields})
    store(actor, priority_class)


@transaction.atomic
def delete_priority_class(actor: Actor, priority_class: PriorityClass) -> None:
    actor.require_operator()
    discard(actor, priority_class)
