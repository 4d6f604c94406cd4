from typing import Any

from django.db.models import Model, Q, QuerySet

from apps.accounts.actors import Actor
from apps.accounts.models import Project
from apps.common.errors import Conflict, Invalid
from apps.kinds.binding import Binding, Values
from apps.sandboxes import sources
from apps.sandboxes.actions import changes, quotas, requests, templates, updates, volumes
from apps.sandboxes.models import (
    Build,
    Event,
    PriorityClass,
    Quota,
    RegistryLogin,
    Sandbox,
    Snapshot,
    Template,
    TemplateVersion,
    Volume,
)
from apps.sandboxes.owners import VOLUME_ACCESS
from cubespec.kinds import (
    event,
    priority_class,
    registry_login,
    resource_quota,
    sandbox,
    snapshot,
    template,
    volume,
)
from cubespec.quantity import format_bytes
from cubespec.quotas import NewQuota
from cubespec.requests import NewVolume
from cubespec.resources import format_resources
from cubespec.templates import NewTemplate


class Sandboxes(Binding[Sandbox]):
    model, kind, own_settings = Sandbox, sandbox.KIND, ("labels", "annotations", "network")

    def visible(self, actor: Actor) -> QuerySet[Sandbox]:
        return super().visible(actor).select_related("node")

    def lock(self, row: Sandbox) -> Sandbox:
        return changes.locked(row)

    def settings(self, row: Sandbox) -> Values:
        return super().settings(row) | {name: row.request.get(name) for name in updates.IN_PLACE}

    def users_of(self, other: Model) -> list[str]:
        if not isinstance(other, Volume):
            return []
        users = other.sandboxes.filter(changes.NOT_DELETED).exclude(owner__startswith=VOLUME_ACCESS)
        return list(users.values_list("name", flat=True))

    def remove(self, actor: Actor, row: Sandbox) -> None:
        requests.delete_sandbox(actor, row)


class Events(Binding[Event]):
    model, kind = Event, event.KIND


class PriorityClasses(Binding[PriorityClass]):
    model, kind, project_path = PriorityClass, priority_class.KIND, None


class Snapshots(Binding[Snapshot]):
    model, kind, existing = Snapshot, snapshot.KIND, Q(expires_at=None)


class RegistryLogins(Binding[RegistryLogin]):
    model, kind, own_settings = RegistryLogin, registry_login.KIND, ()


class Quotas(Binding[Quota]):
    model, kind, changed_by = Quota, resource_quota.KIND, None

    def hold(self, project: Project) -> None:
        quotas.lock_project(project)

    def settings(self, row: Quota) -> Values:
        return quotas.as_request(row).model_dump(mode="json", warnings=False)

    def columns(self, request: NewQuota) -> Values:
        return request.model_dump(exclude={"project"})

    def audited(self, row: Quota, before: Quota | None) -> Values:
        return {name: value for name, value in self.settings(row).items() if value is not None}


class Volumes(Binding[Volume]):
    model, kind, existing = Volume, volume.KIND, Q(deleted=False)

    def hold(self, project: Project) -> None:
        volumes.hold_names(project)
        quotas.hold(project)

    def settings(self, row: Volume) -> Values:
        return super().settings(row) | {"size": format_bytes(row.size)}

    def columns(self, request: NewVolume) -> Values:
        return super().columns(request) | {"size": request.size}

    def check(self, actor: Actor, row: Volume, before: Volume | None) -> None:
        if row.project is None:
            raise Invalid({"project": "is required"})
        super().check(actor, row, before)
        if before and before.node_id and before.size != row.size:
            raise Invalid(
                {"size": f"volume {row} is on {row.node}, and keeps its {format_bytes(before.size)}"}
            )
        quotas.charge(row.project, {"disk": row.size - (before.size if before else 0)})

    def saved(self, actor: Actor, row: Volume, before: Volume | None, **options: Any) -> None:
        if not before:
            volumes.give_to_waiting_pods(row)

    def before_delete(self, actor: Actor, row: Volume) -> None:
        volumes.end_file_access(actor, row)  # Sandboxes are locked before volumes, as when one is bound.

    def remove(self, actor: Actor, row: Volume) -> None:
        volumes.remove_volume(actor, row)


class Templates(Binding[Template]):
    model, kind, project_path = Template, template.KIND, None
    own_settings = ("description", "accelerator", "recipe", "pool_min", "pool_max")

    def narrow(self, actor: Actor, rows: QuerySet[Template]) -> QuerySet[Template]:
        return rows.filter(sources.visible_to(actor)).select_related("project")

    def hold(self, project: Project) -> None:
        quotas.hold(project)

    def settings(self, row: Template) -> Values:
        sizes = {"requests": format_resources(row.requests), "limits": format_resources(row.limits)}
        return super().settings(row) | sizes

    def requested(self, actor: Actor, request: NewTemplate, known: Template | None = None) -> Values:
        if known:
            place = {"shared": not known.project, "project": known.project and known.project.name}
            request = request.model_copy(update=place)
        return templates.settings_of(actor, request)

    def check(self, actor: Actor, row: Template, before: Template | None) -> None:
        templates.check_template(actor, row, before)

    def saved(self, actor: Actor, row: Template, before: Template | None, **options: Any) -> None:
        """With `builds=False` the caller adds the version."""
        if options.pop("builds", True) and not (before and before.recipe == row.recipe):
            templates.add_version(actor, row, **options)

    def before_delete(self, actor: Actor, row: Template) -> None:
        if row.is_built_in:
            raise Conflict(f"The template {row} is built in.")


class TemplateVersions(Binding[TemplateVersion]):
    model, project_path = TemplateVersion, None

    def narrow(self, actor: Actor, rows: QuerySet[TemplateVersion]) -> QuerySet[TemplateVersion]:
        return rows.filter(template__in=sources.visible_templates(actor))

    def project_of(self, row: TemplateVersion) -> Project | None:
        return row.template.project

    def before_delete(self, actor: Actor, row: TemplateVersion) -> None:
        list(Build.objects.select_for_update().filter(version=row).values_list("pk"))  # As its builder does.

    def remove(self, actor: Actor, row: TemplateVersion) -> None:
        templates.remove_version(actor, row)
