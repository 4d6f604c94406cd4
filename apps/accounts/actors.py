"""Who is acting, and what they may see and do."""

from dataclasses import dataclass
from typing import Any

from django.contrib.auth.models import User
from django.db.models import QuerySet

from apps.accounts.models import DEFAULT_PROJECT, Project, Role, Scope, Token
from apps.common.errors import Forbidden, Invalid


@dataclass(frozen=True)
class Actor:
    user: User | None  # None is the cluster itself.
    token: Token | None = None
    label: str = "cubeweb"  # The name of one that is no user.

    @classmethod
    def of(cls, request: Any) -> "Actor":
        return cls(request.user, getattr(request, "auth", None))

    @property
    def name(self) -> str:
        if self.user is None:
            return self.label
        return f"{self.user.username} (token {self.token.prefix})" if self.token else self.user.username

    @property
    def is_operator(self) -> bool:
        if self.user is None:
            return True
        return self.user.is_superuser and (self.token is None or self.token.scope == Scope.OPERATOR)

    def projects(self) -> QuerySet[Project]:
        visible = Project.objects.all()
        if self.user and not self.user.is_superuser:
            visible = visible.filter(memberships__user=self.user)
        if self.token and not self.is_operator:
            visible = visible.filter(pk=self.token.project_id)
        return visible

    def project(self, name: str | None = None) -> Project:
        """The named project, or else the actor's own."""
        visible = self.projects()
        if not name and self.token:
            name = self.token.project.name
        project = visible.filter(name=name or DEFAULT_PROJECT).first() or (None if name else visible.first())
        if project is None:
            raise Invalid({"project": f"you have no project named {name or DEFAULT_PROJECT!r}"})
        return project

    def require(self, project: Project, role: Role) -> None:
        if self.is_operator:
            return
        assert self.user
        if self.token and self.token.project_id != project.pk:
            raise Forbidden(f"This token is not for project {project}.")
        if self.token and self.token.scope == Scope.READ and role != Role.VIEWER:
            raise Forbidden("This token may only read.")
        enough = Role.values[Role.values.index(role) :]
        if not (
            self.user.is_superuser or project.memberships.filter(user=self.user, role__in=enough).exists()
        ):
            raise Forbidden(f"This needs the role {role} in project {project}.")

    def require_operator(self) -> None:
        if not self.is_operator:
            raise Forbidden("Only a cluster operator may do this.")


CLUSTER = Actor(None)
