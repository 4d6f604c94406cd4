from typing import Any

from django.db.models import QuerySet, Sum

from apps.accounts.actors import Actor
from apps.accounts.models import Project
from apps.common.errors import Conflict, TooLarge, parse, refusal_of
from apps.kinds.binding import Binding, Values
from apps.kinds.rows import discard, titled
from apps.sandboxes.actions import quotas
from apps.secrets import users
from apps.secrets.models import ConfigMap, KeyValues, Secret
from cubespec.kinds import config_map, secret
from cubespec.limits import OverLimit
from cubespec.secrets import NewConfigMap, check_size

MOST_BYTES = 64 << 20  # Of each kind, in a project.
PLAIN = ("labels", "annotations", "immutable")


class Secrets(Binding[KeyValues]):
    model: Any = Secret
    kind = secret.KIND

    def visible(self, actor: Actor) -> QuerySet[KeyValues]:
        return super().visible(actor).defer("stored")

    def hold(self, project: Project) -> None:
        quotas.lock_project(project)

    def settings(self, row: KeyValues) -> Values:
        """A conflict shows these, so the values are only described."""
        described = f"revision {row.revision} of {', '.join(sorted(row.sizes)) or 'no key'}"
        return {name: getattr(row, name) for name in PLAIN} | {"values": described}

    def columns(self, request: NewConfigMap) -> Values:
        plain = request.model_dump(mode="json", include={"name", *PLAIN})
        return plain if (contents := request.contents) is None else plain | {"contents": contents}

    def check(self, actor: Actor, row: KeyValues, before: KeyValues | None) -> None:
        parse(NewConfigMap, {name: getattr(row, name) for name in ("name", *PLAIN)})
        if before and before.immutable and (before.revision, True) != (row.revision, row.immutable):
            raise Conflict(f"{titled(row)} is immutable. Delete it, and make it anew.", code="immutable")
        if before and before.revision == row.revision:
            return
        try:
            check_size(row.contents)
        except OverLimit as error:
            raise refusal_of("values", error) from None
        others = self.model.objects.filter(project=row.project).exclude(pk=row.pk)
        if others.aggregate(total=Sum("size", default=0))["total"] + row.size > MOST_BYTES:
            plural = row._meta.verbose_name_plural
            raise TooLarge({"values": f"a project's {plural} may hold at most {MOST_BYTES >> 20} MiB"})

    def audited(self, row: KeyValues, before: KeyValues | None) -> Values:
        return {"keys": sorted(row.sizes)[:100], "revision": row.revision}

    def saved(self, actor: Actor, row: KeyValues, before: KeyValues | None, **options: Any) -> None:
        if not before or before.revision != row.revision:
            users.tell(row)

    def remove(self, actor: Actor, row: KeyValues) -> None:
        discard(actor, row)
        users.tell(row)


class ConfigMaps(Secrets):
    model, kind = ConfigMap, config_map.KIND
