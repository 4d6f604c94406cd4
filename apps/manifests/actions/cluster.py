"""Applies nodes."""

from apps.accounts.actors import Actor
from apps.common.errors import parse
from apps.kinds import writing
from apps.manifests.actions.kinds import apply_request
from apps.manifests.actions.merging import Merge, Result, differs
from apps.nodes import health
from apps.nodes.actions import change_node, declare_node
from apps.nodes.models import Node
from cubespec.placement import Taint
from cubespec.requests import NamedNodeChange, NodeChange
from cubespec.resources import format_resources


@apply_request.register
def apply_node(request: NamedNodeChange, actor: Actor, _: str) -> Result:
    """The taints that report a node's health are the cluster's to set, whatever the manifest says."""
    new = not Node.objects.filter(name=request.name).exists()
    merge = Merge(node := writing.lock(declare_node(actor, request.name)), request)
    present = {Taint(**it) for it in node.taints.values("key", "value", "effect")}
    stated = [
        it.model_copy(update={"time_added": None})
        for it in merge.value("taints", present=present, cleared=())
    ]
    taints = [it for it in stated if it.key not in health.OWN_TAINTS]
    taints += [it for it in present if it.key in health.OWN_TAINTS]
    fields = {
        name: merge.value(name, present=getattr(node, name), cleared=cleared)
        for name, cleared in (("cordoned", False), ("allocatable_cap", {}))
    }
    # A label that the node reports itself goes back to that value when the manifest drops it.
    wanted = {
        key: node.own_labels.get(key) if it is None else it for key, it in merge.label_changes().items()
    }
    labels = {key: it for key, it in wanted.items() if it != node.labels.get(key)}
    if changed := bool(labels) or set(taints) != present or differs(node, fields):
        fields["allocatable_cap"] = format_resources(fields["allocatable_cap"])
        change_node(actor, node, parse(NodeChange, {"labels": labels, "taints": taints, **fields}))
    return Result.CREATED if new else Result.CONFIGURED if changed else Result.UNCHANGED
