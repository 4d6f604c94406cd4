"""What an app says of a kind in its `kinds.py`: the model, who sees and changes it, and its own rules."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, ClassVar, Generic

from django.db.models import Model, Q, QuerySet

from apps.accounts.actors import Actor, Row
from apps.accounts.models import Project, Role
from apps.common.errors import Missing, parse
from apps.kinds.rows import discard
from cubespec.kinds.base import Kind

Values = dict[str, Any]

_BINDINGS: dict[type[Model], "Binding[Any]"] = {}


class Binding(Generic[Row]):
    """A subclass registers itself. The defaults suit a kind whose columns are the fields of its request."""

    model: type[Row]
    kind: ClassVar[Kind | None] = None  # None for a model that has no routes of its own.
    project_path: ClassVar[str | None] = "project"  # From a row to its project. None if all may see it.
    seen_by: ClassVar[Role] = Role.VIEWER
    changed_by: ClassVar[Role | None] = Role.MEMBER  # With None, or with no project, only operators may.
    existing: ClassVar[Q] = Q()  # Other rows count as deleted.
    own_settings: ClassVar[Sequence[str] | None] = None  # In place of those of its request.

    def __init_subclass__(cls) -> None:
        _BINDINGS[cls.model] = cls()

    @property
    def has_settings(self) -> bool:
        """Whether anything of it can be changed. Finding that out does not load its request."""
        return bool(self.kind and self.kind.request if self.own_settings is None else self.own_settings)

    def narrow(self, actor: Actor, rows: QuerySet[Row]) -> QuerySet[Row]:
        """Those that the actor may see."""
        rows = rows.filter(self.existing)
        return actor.narrow(rows, self.project_path, self.seen_by) if self.project_path else rows

    def visible(self, actor: Actor) -> QuerySet[Row]:
        rows = self.narrow(actor, self.model._default_manager.all())
        return rows.select_related("project") if self.project_path == "project" else rows

    def project_of(self, row: Row) -> Project | None:
        return getattr(row, "project", None)

    def require(self, actor: Actor, row: Row) -> None:
        """Refuse an actor who may not make, change or delete it."""
        if self.changed_by and (project := self.project_of(row)):
            actor.require(project, self.changed_by)
        else:
            actor.require_operator()

    def hold(self, project: Project) -> None:
        """Take the locks that must come before the row's own."""

    def lock(self, row: Row) -> Row:
        """The row as it is now, held until the transaction ends."""
        rows = self.model._default_manager.select_for_update(of=["self"], no_key=True)
        if not (current := rows.filter(self.existing, pk=row.pk).first()):
            raise Missing(f"The {row._meta.verbose_name} {row} has been deleted.")
        return current

    def settings(self, row: Row) -> Values:
        """What callers have set, as its request takes it."""
        names = self.kind.settings if self.kind and self.own_settings is None else self.own_settings
        return {name: getattr(row, name) for name in names or ()}

    def columns(self, request: Any) -> Values:
        """What a request sets, apart from the project."""
        return dict(request.model_dump(mode="json", exclude={"project"}))

    def requested(self, actor: Actor, request: Any, known: Row | None = None) -> Values:
        """All that a request sets. An object that exists stays in its project."""
        is_placed = known is None and "project" in type(request).model_fields
        return self.columns(request) | ({"project": actor.project(request.project)} if is_placed else {})

    def check(self, actor: Actor, row: Row, before: Row | None) -> None:
        """Refuse values that the API would not take, and put the others in their stored form."""
        if self.kind and self.kind.request:
            request = parse(self.kind.request_model, {"name": vars(row)["name"], **self.settings(row)})
            for name, value in self.columns(request).items():
                setattr(row, name, value)

    def audited(self, row: Row, before: Row | None) -> Values:
        """The details of its entry in the audit log."""
        return {}

    def saved(self, actor: Actor, row: Row, before: Row | None, **options: Any) -> None:
        """What follows from a create or a change, in the same transaction."""

    def users_of(self, other: Model) -> Iterable[str]:
        """The names of the objects of this kind that need the other, which is about to be deleted."""
        return ()

    def before_delete(self, actor: Actor, row: Row) -> None:
        """Runs before the row is locked."""

    def remove(self, actor: Actor, row: Row) -> None:
        """Delete and audit a locked row that no other kind needs."""
        discard(actor, row)


def all_bindings() -> Collection[Binding[Any]]:
    return _BINDINGS.values()


def is_bound(model: type[Model]) -> bool:
    return model in _BINDINGS


def binding_of(model: type[Row]) -> Binding[Row]:
    return _BINDINGS[model]


def binding_for(kind: Kind) -> Binding[Any]:
    return next(it for it in all_bindings() if it.kind is kind)
