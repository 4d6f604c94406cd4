"""A sandbox copies what it needs of its priority class when it is made."""

from django.db import transaction

from apps.accounts.actions import discard, store
from apps.accounts.actors import Actor
from apps.common.errors import parse
from apps.sandboxes.models import PriorityClass
from cubespec.requests import NewPriorityClass


@transaction.atomic
def save_priority_class(actor: Actor, priority_class: PriorityClass) -> None:
    actor.require_operator()
    parse(NewPriorityClass, {name: getattr(priority_class, name) for name in NewPriorityClass.model_fields})
    store(actor, priority_class)


@transaction.atomic
def delete_priority_class(actor: Actor, priority_class: PriorityClass) -> None:
    actor.require_operator()
    discard(actor, priority_class)
