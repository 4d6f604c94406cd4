from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from apps.accounts.actors import Actor
from apps.accounts.admin_base import ActionAdmin, KindAdmin
from apps.common.errors import parse
from apps.sandboxes import sources
from apps.sandboxes.actions import pausing, requests, snapshots, templates
from apps.sandboxes.models import (
    Blob,
    Build,
    CachedStep,
    Event,
    HeldState,
    HostLog,
    LayerIndex,
    PriorityClass,
    Quota,
    RegistryLogin,
    Result,
    Sandbox,
    Snapshot,
    SourceUse,
    Template,
    TemplateVersion,
    Upload,
    Volume,
)
from apps.sandboxes.states import State
from cubespec.requests import NewSandbox
from cubespec.resources import format_resources


class EventInline(admin.TabularInline[Event, Sandbox]):
    model = Event
    fields = ["at", "type", "reason", "message"]


@admin.register(Sandbox)
class SandboxAdmin(ActionAdmin):
    delete_with = requests.delete_sandbox
    list_display = ["name", "id", "project", "state", "reason", "node", "template", "priority", "created_at"]
    list_filter = ["state", "project", "template", "priority_class"]
    list_select_related = ["project", "node", "template"]
    search_fields = ["name", "id", "node__name", "created_by"]
    ordering = ["-created_at"]
    inlines = [EventInline]
    actions = ["pause", "resume"]

    @admin.action(description="Pause the selected sandboxes", permissions=["view"])
    def pause(self, request: HttpRequest, sandboxes: QuerySet[Sandbox]) -> None:
        for sandbox in sandboxes:
            pausing.pause_sandbox(Actor.of(request), sandbox)

    @admin.action(description="Resume the selected sandboxes", permissions=["view"])
    def resume(self, request: HttpRequest, sandboxes: QuerySet[Sandbox]) -> None:
        for sandbox in sandboxes:
            pausing.resume_sandbox(Actor.of(request), sandbox)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return super().has_delete_permission(request) and (obj is None or obj.state != State.DELETED)

    def delete_queryset(self, request: HttpRequest, queryset: Any) -> None:
        super().delete_queryset(request, [sandbox for sandbox in queryset if sandbox.state != State.DELETED])


@admin.register(Event)
class EventAdmin(ActionAdmin):
    list_display = ["at", "sandbox", "type", "reason", "message"]
    list_filter = ["type", "reason"]
    search_fields = ["sandbox__name", "sandbox__id", "message"]
    ordering = ["-id"]


@admin.register(Blob)
class BlobAdmin(ActionAdmin):
    list_display = ["digest", "size", "used_at"]
    search_fields = ["digest"]


@admin.register(HeldState)
class HeldStateAdmin(ActionAdmin):
    list_display = ["name", "sandbox", "node", "is_checkpoint", "taken_at"]
    list_select_related = ["sandbox", "node"]
    search_fields = ["sandbox__name"]


@admin.register(Snapshot)
class SnapshotAdmin(ActionAdmin):
    delete_with = snapshots.delete_snapshot
    list_display = ["name", "project", "state", "source", "template", "created_at"]
    list_filter = ["state", "project"]
    search_fields = ["name"]


@admin.register(Volume)
class VolumeAdmin(KindAdmin):
    list_display = ["name", "project", "node", "size", "used"]
    list_filter = ["project", "node"]
    search_fields = ["name"]

    def get_queryset(self, request: HttpRequest) -> Any:
        return super().get_queryset(request).filter(deleted=False)


def _save_template(actor: Actor, template: Template) -> None:
    given = {"requests": template.requests, "limits": template.limits}
    sizes = parse(NewSandbox, {name: it for name, it in given.items() if it is not None})
    template.requests, template.limits = sizes.requests, sources.base_template().limits | sizes.limits
    templates.save_template(actor, template)


@admin.register(TemplateVersion)
class TemplateVersionAdmin(ActionAdmin):
    delete_with = templates.delete_version
    list_display = ["template", "number", "state", "message", "created_by", "created_at"]
    list_filter = ["state"]
    search_fields = ["template__name"]


@admin.register(Build)
class BuildAdmin(ActionAdmin):
    exclude = ["login"]
    list_display = ["version", "attempt", "due_at"]
    search_fields = ["version__template__name"]


@admin.register(CachedStep)
class CachedStepAdmin(ActionAdmin):
    list_display = ["__str__", "project", "finished_at", "used_at", "holder"]
    list_filter = ["project"]
    search_fields = ["key"]


@admin.register(LayerIndex)
class LayerIndexAdmin(ActionAdmin):
    search_fields = ["blob__digest"]

    def get_queryset(self, request: HttpRequest) -> Any:
        return super().get_queryset(request).defer("data")


@admin.register(Upload)
class UploadAdmin(ActionAdmin):
    list_display = ["blob", "project", "used_at"]
    list_filter = ["project"]
    search_fields = ["alias", "blob__digest"]


@admin.register(RegistryLogin)
class RegistryLoginAdmin(ActionAdmin):
    delete_with = templates.delete_registry_login
    list_display = ["registry", "project", "username"]
    search_fields = ["registry"]


@admin.register(Template)
class TemplateAdmin(ActionAdmin):
    save_with = _save_template
    delete_with = templates.delete_template
    fixed_fields = ["name", "project"]
    list_display = ["name", "project", "description"]
    search_fields = ["name"]

    def get_object(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        """The form speaks in quantities, as the API does."""
        if template := super().get_object(request, *args, **kwargs):
            template.requests, template.limits = map(format_resources, (template.requests, template.limits))
        return template

    def get_changeform_initial_data(self, request: HttpRequest) -> dict[str, Any]:
        base = sources.base_template()
        return {"requests": format_resources(base.requests), "limits": format_resources(base.limits)}


@admin.register(PriorityClass)
class PriorityClassAdmin(KindAdmin):
    list_display = ["name", "value", "global_default", "preemption_policy", "description"]
    search_fields = ["name"]


@admin.register(Quota)
class QuotaAdmin(KindAdmin):
    list_display = ["project", "cpu", "memory", "disk", "sandboxes", "priority_classes"]
    search_fields = ["project__name"]


@admin.register(SourceUse)
class SourceUseAdmin(ActionAdmin):
    list_display = ["source", "sandbox", "project"]
    search_fields = ["source", "sandbox__name"]


@admin.register(HostLog)
class HostLogAdmin(ActionAdmin):
    search_fields = ["sandbox__name"]


@admin.register(Result)
class ResultAdmin(ActionAdmin):
    list_display = ["sandbox", "name", "size", "problem"]
    search_fields = ["sandbox__name", "name"]
