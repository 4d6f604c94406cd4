"""Ends what a user holds when they lose their access, so that none of it works again if they return."""

from django.contrib.auth import SESSION_KEY
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.db.models import QuerySet

from apps.accounts.actors import Actor
from apps.accounts.models import Project, Token
from apps.accounts.signals import access_lost
from apps.kinds.rows import discard


def projects_of(user: User) -> list[Project]:
    return list(
        Project.objects.all() if user.is_superuser else Project.objects.filter(memberships__user=user)
    )


def lose_access(user: User, projects: list[Project]) -> None:
    access_lost.send(User, user=user, projects=projects)


def revoke_tokens(actor: Actor, tokens: QuerySet[Token]) -> None:
    for token in tokens.select_related("project"):
        discard(actor, token)


def end_sessions(user: User) -> None:
    """Django keeps a session's user only inside its data."""
    own = [it.pk for it in Session.objects.iterator() if it.get_decoded().get(SESSION_KEY) == str(user.pk)]
    Session.objects.filter(pk__in=own).delete()
