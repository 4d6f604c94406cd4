"""The rows of each kind that an actor may see. Every page starts from these."""

from django.db.models import QuerySet

from apps.accounts.actors import Actor, Row
from apps.kinds.binding import binding_of


def visible(actor: Actor, model: type[Row]) -> QuerySet[Row]:
    return binding_of(model).visible(actor)
