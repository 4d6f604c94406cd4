from django.contrib import admin

from apps.accounts.actors import Actor
from apps.accounts.admin_base import ActionAdmin, KindAdmin
from apps.common.errors import parse
from apps.deployments.actions import requests
from apps.deployments.models import Autoscaler, Deployment, DeploymentEvent, Revision, StatefulSet
from cubespec.deployments import NewDeployment


def _save(actor: Actor, row: Deployment) -> None:
    given = {name: getattr(row, name) for name in NewDeployment.model_fields} | {"project": row.project.name}
    stated = {name: it for name, it in given.items() if it is not None and (name, it) != ("selector", {})}
    request = parse(NewDeployment, stated)
    if row.pk:
        requests.replace_deployment(actor, row, request)
    else:
        row.pk = requests.create_deployment(actor, request).pk


@admin.register(Deployment)
class DeploymentAdmin(ActionAdmin):
    save_with = _save
    delete_with = requests.delete_deployment
    fixed_fields = ["project", "name"]
    readonly_fields = ["state", "message", "revision", "updated_replicas", "available_replicas"]
    list_display = ["name", "project", "state", "replicas", "updated_replicas", "available_replicas"]
    list_filter = ["state", "project"]
    search_fields = ["name"]


@admin.register(Revision)
class RevisionAdmin(ActionAdmin):
    list_display = ["deployment", "number", "hash", "created_by", "created_at"]
    search_fields = ["deployment__name", "hash"]


@admin.register(DeploymentEvent)
class DeploymentEventAdmin(ActionAdmin):
    list_display = ["at", "deployment", "type", "reason", "message"]
    list_filter = ["type", "reason"]
    search_fields = ["deployment__name", "message"]
    ordering = ["-id"]


@admin.register(Autoscaler)
class AutoscalerAdmin(KindAdmin):
    readonly_fields = ["replicas", "utilization", "millicores", "message"]
    list_display = ["name", "project", "deployment", "min_replicas", "max_replicas", "replicas", "message"]
    list_filter = ["project"]
    search_fields = ["name", "deployment"]


@admin.register(StatefulSet)
class StatefulSetAdmin(KindAdmin):
    readonly_fields = ["state", "message", "updated_replicas", "ready_replicas"]
    list_display = ["name", "project", "state", "replicas", "ready_replicas"]
    list_filter = ["state", "project"]
    search_fields = ["name"]
