"""Applies the objects that the whole cluster shares."""

from functools import partial

from apps.accounts.actions import save_project
from apps.accounts.actors import Actor
from apps.accounts.models import Project
from apps.common.errors import parse
from apps.manifests.actions.merging import Merge, Result, converge, differs
from apps.nodes import health
from apps.nodes.actions import change_node, declare_node
from apps.nodes.models import Node
from apps.sandboxes.actions import priority_classes, templates
from apps.sandboxes.models import PriorityClass, Template
from apps.scheduling.actions.policies import save_profile
from apps.scheduling.models import Profile
from apps.scheduling.requests import NewProfile
from cubespec.placement import Taint
from cubespec.requests import NamedNodeChange, NewPriorityClass, NewProject, NodeChange
from cubespec.resources import format_resources
from cubespec.templates import NewTemplate


def apply_project(actor: Actor, wish: NewProject) -> Result:
    known = actor.projects().filter(name=wish.name).first()
    return converge(known, Project(), wish.model_dump(), partial(save_project, actor))


def apply_priority_class(actor: Actor, wish: NewPriorityClass) -> Result:
    known = PriorityClass.objects.filter(name=wish.name).first()
    return converge(
        known, PriorityClass(), wish.model_dump(), partial(priority_classes.save_priority_class, actor)
    )


def apply_profile(actor: Actor, wish: NewProfile) -> Result:
    known = Profile.objects.filter(name=wish.name).first()
    return converge(known, Profile(), wish.model_dump(mode="json"), partial(save_profile, actor))


def apply_template(actor: Actor, wish: NewTemplate) -> Result:
    fields = templates.settings_of(actor, wish)
    templates.require_control(actor, fields["project"])
    known = Template.objects.filter(project=fields["project"], name=wish.name).first()
    return converge(known, Template(), fields, partial(templates.save_template, actor))


def apply_node(actor: Actor, wish: NamedNodeChange) -> Result:
    """The taints that report a node's health are the cluster's to set, whatever the manifest says."""
    new = not Node.objects.filter(name=wish.name).exists()
    merge = Merge(node := declare_node(actor, wish.name), wish)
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
