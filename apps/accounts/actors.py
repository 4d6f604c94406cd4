"""Who is acting, and what they may see and do."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from django.contrib.auth.models import User
from django.db.models import Model, QuerySet

from apps.accounts.models import DEFAULT_PROJECT, Project, Role, Scope, Token
from apps.common.errors import Forbidden, Invalid

Row = TypeVar("Row", bound=Model)


@dataclass(frozen=True)
class Actor:
    user: User | None  # None is the cluster itself.
    token: Token | None = None
    label: str = "cubeweb"  # The name of one that is no user.
    session_key: str | None = None

    @classmethod
    def of(cls, request: Any) -> "Actor":
        return cls(request.user, getattr(request, "auth", None), session_key=request.session.session_key)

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

    def projects(self, role: Role = Role.VIEWER) -> QuerySet[Project]:
        """Those in which it has at least this role."""
        visible = Project.objects.all()
        if self.user and not self.user.is_superuser:
            enough = Role.values[Role.values.index(role) :]
            visible = visible.filter(memberships__user=self.user, memberships__role__in=enough)
        if self.token and not self.is_operator:
            visible = visible.filter(pk=self.token.project_id)
            if self.token.scope == Scope.READ and role != Role.VIEWER:
                return visible.none()
        return visible

    def narrow(self, rows: QuerySet[Row], path: str = "project", role: Role = Role.VIEWER) -> QuerySet[Row]:
        """The rows of its own projects. `path` leads from a row to its project."""
        if self.is_operator:
            return rows
        # With one project named, the database can read a page in its index's order, and need not sort all.
        own = {path: self._only_project} if self._only_project else {}
        return rows.filter(**own, **{f"{path}__in": self.projects(role)})

    @cached_property
    def _only_project(self) -> int | None:
        if self.token:
            return self.token.project_id
        found = list(self.projects().values_list("pk", flat=True)[:2])
        return found[0] if len(found) == 1 else None

    @cached_property
    def writable(self) -> frozenset[int]:
        """The projects that it may change, as they were when this was first asked. For showing only."""
        return frozenset(self.projects(Role.MEMBER).values_list("pk", flat=True))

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
        if self.token and self.token.project_id != project.pk:
            raise Forbidden(f"This token is not for project {project}.")
        if self.token and self.token.scope == Scope.READ and role != Role.VIEWER:
            raise Forbidden("This token may only read.")
        if not self.projects(role).filter(pk=project.pk).exists():
            raise Forbidden(f"This needs the role {role} in project {project}.")

    def require_operator(self) -> None:
        if not self.is_operator:
            raise Forbidden("Only a cluster operator may do this.")


CLUSTER = Actor(None)


def username_in(actor_name: str) -> str:
    return "" if actor_name == CLUSTER.name else actor_name.partition(" ")[0][:150]
