from typing import Any

from django.contrib.auth.models import User
from django.db.models import Q, QuerySet

from apps.accounts import leaving, usernames
from apps.accounts.actors import Actor
from apps.accounts.models import AuditEntry, Membership, Project, Role, Scope, Token
from apps.common.errors import Conflict, Invalid
from apps.kinds.binding import Binding, Values
from apps.kinds.rows import discard
from cubespec.kinds import audit_entry, member, project, token, user


class Projects(Binding[Project]):
    model, kind, project_path = Project, project.KIND, "pk"

    def audited(self, row: Project, before: Project | None) -> Values:
        renamed = {"previous_name": before.name} if before and before.name != row.name else {}
        has_default = row.idle_after or (before and before.idle_after)
        return renamed | ({"idle_after": row.idle_after} if has_default else {})


class Members(Binding[Membership]):
    model, kind, changed_by, own_settings = Membership, member.KIND, Role.ADMIN, ("role",)

    def check(self, actor: Actor, row: Membership, before: Membership | None) -> None:
        if before and before.from_groups and actor.user and before.role != row.role:
            raise Conflict(
                f"The role of {row.user} follows their groups. Change those at the sign-on provider."
            )

    def audited(self, row: Membership, before: Membership | None) -> Values:
        return {"role": row.role}

    def saved(self, actor: Actor, row: Membership, before: Membership | None, **options: Any) -> None:
        if not (before or row.user.is_superuser):  # The first release kept the tokens of those who left.
            leaving.revoke_tokens(actor, row.project.tokens.filter(user=row.user))
        if before and before.role != row.role == Role.VIEWER:
            leaving.lose_access(row.user, [row.project])

    def remove(self, actor: Actor, row: Membership) -> None:
        """An operator has every project without being a member, and so keeps their tokens."""
        discard(actor, row)
        if not row.user.is_superuser:
            leaving.revoke_tokens(actor, row.project.tokens.filter(user=row.user))
            leaving.lose_access(row.user, [row.project])


class Tokens(Binding[Token]):
    model, kind = Token, token.KIND

    def narrow(self, actor: Actor, rows: QuerySet[Token]) -> QuerySet[Token]:
        """One's own, and all of a project's for its admins."""
        rows = super().narrow(actor, rows).select_related("user")
        if actor.is_operator:
            return rows
        return rows.filter(Q(user=actor.user) | Q(project__in=actor.projects(Role.ADMIN)))

    def require(self, actor: Actor, row: Token) -> None:
        if row.user != actor.user or actor.token not in (None, row):
            actor.require(row.project, Role.ADMIN)
        if row.scope == Scope.OPERATOR:
            actor.require_operator()


class AuditEntries(Binding[AuditEntry]):
    model, kind, seen_by = AuditEntry, audit_entry.KIND, Role.ADMIN


class Users(Binding[User]):
    model, kind, project_path = User, user.KIND, None
    own_settings = ("username", "email", "is_superuser", "is_active")

    def narrow(self, actor: Actor, rows: QuerySet[User]) -> QuerySet[User]:
        return rows.order_by("username") if actor.is_operator else rows.none()

    def lock(self, row: User) -> User:
        _locked_operators()  # Always first and in one order, against deadlocks.
        return super().lock(row)

    def check(self, actor: Actor, row: User, before: User | None) -> None:
        if before and not (row.is_superuser and row.is_active):
            _keep_an_operator(row)
        if not before or before.username != row.username:
            _locked_operators()  # So that two alike names are not added at once.
            alike = usernames.taken(but=row.pk).get(usernames.folded(row.username))
            if alike and alike != row.username:
                raise Invalid({"username": f"differs from {alike} only in case"})
        row.is_staff = row.is_superuser  # Operators, and only they, may use Django admin.
        if not row.password:
            row.set_unusable_password()

    def audited(self, row: User, before: User | None) -> Values:
        is_new = row.has_usable_password() and not (before and before.password == row.password)
        renamed = {"previous_name": before.username} if before and before.username != row.username else {}
        return {"operator": row.is_superuser, "active": row.is_active, "new_password": is_new, **renamed}

    def saved(self, actor: Actor, row: User, before: User | None, **options: Any) -> None:
        if before and before.is_active != row.is_active:
            leaving.end_sessions(row)  # On their return too, since the first release left them.
        if before and before.is_active and not row.is_active:
            leaving.lose_access(row, leaving.projects_of(before))
        elif before and before.is_superuser and not row.is_superuser:
            leaving.revoke_tokens(
                actor, Token.objects.filter(user=row).exclude(project__memberships__user=row)
            )
            kept = Actor(row).projects(Role.MEMBER)
            leaving.lose_access(row, list(Project.objects.exclude(pk__in=kept)))

    def remove(self, actor: Actor, row: User) -> None:
        _keep_an_operator(row)
        leaving.end_sessions(row)
        leaving.lose_access(row, leaving.projects_of(row))
        leaving.revoke_tokens(actor, Token.objects.filter(user=row))
        for membership in Membership.objects.filter(user=row):  # So that each project's log has it.
            discard(actor, membership)
        discard(actor, row)


def _locked_operators() -> list[User]:
    operators = User.objects.filter(is_superuser=True, is_active=True)
    return list(operators.select_for_update(no_key=True).order_by("pk"))


def _keep_an_operator(user: User) -> None:
    if _locked_operators() == [user]:
        raise Conflict(f"{user} is the only operator. Make another first.")
