from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from apps.accounts.actors import Actor
from apps.accounts.admin_base import ActionAdmin
from apps.common.errors import parse
from apps.nodes import actions, joining
from apps.nodes.models import ClusterIdentity, JoinToken, Node, Taint, UsageSample
from cubespec.requests import NodeChange


def _set_taints(actor: Actor, node: Node, taints: list[Taint]) -> None:
    wanted = [{"key": taint.key, "value": taint.value, "effect": taint.effect} for taint in taints]
    actions.change_node(actor, node, parse(NodeChange, {"taints": wanted}))


def _save_taint(actor: Actor, taint: Taint) -> None:
    _set_taints(actor, taint.node, [*taint.node.taints.exclude(pk=taint.pk), taint])
    taint.pk = taint.node.taints.get(key=taint.key, effect=taint.effect).pk


def _delete_taint(actor: Actor, taint: Taint) -> None:
    _set_taints(actor, taint.node, list(taint.node.taints.exclude(pk=taint.pk)))


def _save_node(actor: Actor, node: Node) -> None:
    labels: Any = {} if node.labels is None else node.labels
    if isinstance(labels, dict):
        labels = dict.fromkeys(Node.objects.get(pk=node.pk).labels) | labels
    actions.change_node(actor, node, parse(NodeChange, {"labels": labels, "cordoned": node.cordoned}))


class TaintInline(admin.TabularInline[Taint, Node]):
    model = Taint
    fields = ["key", "value", "effect", "added_at"]
    readonly_fields = ["added_at"]
    extra = 1


admin.site.register(ClusterIdentity, ActionAdmin)


@admin.register(JoinToken)
class JoinTokenAdmin(ActionAdmin):
    delete_with = joining.withdraw
    list_display = ["__str__", "created_by", "expires_at"]


@admin.register(UsageSample)
class UsageSampleAdmin(ActionAdmin):
    list_display = ["at", "node", "cpu", "memory", "disk"]
    search_fields = ["node__name"]
    ordering = ["-id"]


@admin.register(Node)
class NodeAdmin(ActionAdmin):
    inlines = [TaintInline]
    save_with = _save_node
    delete_with = actions.delete_node
    list_display = ["name", "ready", "reason", "cordoned", "accelerator", "heartbeat_at"]
    list_filter = ["ready", "cordoned", "accelerator"]
    search_fields = ["name"]
    readonly_fields = [
        field.name
        for field in Node._meta.fields
        if field.editable and field.name not in ("labels", "cordoned")
    ]
    actions = ["cordon", "uncordon", "drain"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def save_formset(self, request: HttpRequest, form: Any, formset: Any, change: bool) -> None:
        formset.save(commit=False)  # Only notes what changed, for the admin's own history.
        if formset.has_changed():
            kept = [it for it in formset if it.cleaned_data and not it.cleaned_data["DELETE"]]
            _set_taints(Actor.of(request), form.instance, [it.instance for it in kept])

    @admin.action(description="Cordon the selected nodes", permissions=["change"])
    def cordon(self, request: HttpRequest, nodes: QuerySet[Node]) -> None:
        for node in nodes:
            actions.change_node(Actor.of(request), node, NodeChange(cordoned=True))

    @admin.action(description="Uncordon the selected nodes", permissions=["change"])
    def uncordon(self, request: HttpRequest, nodes: QuerySet[Node]) -> None:
        for node in nodes:
            actions.change_node(Actor.of(request), node, NodeChange(cordoned=False))

    @admin.action(description="Drain the selected nodes", permissions=["change"])
    def drain(self, request: HttpRequest, nodes: QuerySet[Node]) -> None:
        for node in nodes:
            actions.drain_node(Actor.of(request), node)


@admin.register(Taint)
class TaintAdmin(ActionAdmin):
    save_with = _save_taint
    delete_with = _delete_taint
    fixed_fields = ["node", "key", "effect"]
    list_display = ["__str__", "node", "added_at"]
    list_filter = ["effect"]
    search_fields = ["key", "node__name"]

    def edited(self, obj: Taint) -> Node:
        return obj.node
