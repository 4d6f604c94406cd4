"""Applies the objects that belong to a project."""

from functools import partial

from pydantic.alias_generators import to_camel

from apps.accounts.actors import Actor
from apps.common.errors import Conflict, Invalid, parse
from apps.deployments.actions import requests as deployments
from apps.deployments.models import Autoscaler
from apps.manifests.actions.merging import Merge, Result, converge, differs
from apps.sandboxes.actions import requests as sandboxes
from apps.sandboxes.actions.updates import IN_PLACE, update_sandbox
from apps.sandboxes.actions.volumes import save_volume
from apps.sandboxes.models import Sandbox, Volume
from apps.sandboxes.states import State
from apps.scheduling.actions.policies import save_budget
from apps.scheduling.models import DisruptionBudget
from apps.scheduling.requests import NewBudget
from cubespec.deployments import NewAutoscaler, NewDeployment
from cubespec.network import NetworkPolicy
from cubespec.requests import LabelChange, NewSandbox, NewVolume

_MAY_CHANGE = {"name", "project", "labels", "annotations", "network", *IN_PLACE}


def existing_sandbox(actor: Actor, wish: NewSandbox) -> Sandbox | None:
    return actor.project(wish.project).sandboxes.exclude(state=State.DELETED).filter(name=wish.name).first()


def apply_pod(actor: Actor, wish: NewSandbox) -> Result:
    return apply_sandbox(actor, wish, is_pod=True)


def apply_sandbox(actor: Actor, wish: NewSandbox, *, is_pod: bool = False) -> Result:
    if not (known := existing_sandbox(actor, wish)):
        Merge(sandboxes.create_sandbox(actor, wish, is_pod=is_pod)[0], wish)
        return Result.CREATED
    if known.state == State.TERMINATING and known.state_after_teardown == State.DELETED:
        raise Conflict(f"Sandbox {known.name} is being deleted. Apply this again once it is gone.")
    _refuse_another_spec(known, wish)
    merge = Merge(known, wish)
    if labels := merge.label_changes():
        sandboxes.label_sandbox(actor, known, LabelChange(labels=labels))
    annotations = parse(NewSandbox, {"annotations": merge.mapping("annotations")}).annotations
    if annotated := annotations != known.annotations:
        sandboxes.annotate_sandbox(actor, known, annotations)
    present = NetworkPolicy.model_validate(known.network)
    if (policy := merge.value("network", present=present, cleared=NetworkPolicy())) != present:
        sandboxes.change_network(actor, known, policy)
    updated = update_sandbox(actor, known, wish)
    return Result.CONFIGURED if updated or labels or annotated or policy != present else Result.UNCHANGED


def _refuse_another_spec(known: Sandbox, wish: NewSandbox) -> None:
    before, now = known.request, wish.stored()
    # A replica's image is its deployment's to change.
    keeps_image = known.owner or not (before.get("image") and wish.image)
    may_change = _MAY_CHANGE - {"image"} if keeps_image else _MAY_CHANGE
    if changed := [it for it in now | before if it not in may_change and before.get(it) != now.get(it)]:
        raise Invalid(
            {
                changed[0]: f"sandbox {known.name} exists with another {', '.join(map(to_camel, changed))}. "
                "Only its labels, annotations, network, image, tolerations, lifetime and grace period can "
                "change: delete it first, or use a Deployment"
            }
        )


def apply_deployment(actor: Actor, wish: NewDeployment) -> Result:
    if not (known := actor.project(wish.project).deployments.filter(name=wish.name).first()):
        Merge(deployments.create_deployment(actor, wish), wish)
        return Result.CREATED
    merge = Merge(known, wish)
    merged = {name: merge.mapping(name) for name in ("labels", "annotations")}
    wish = parse(
        NewDeployment, dict(wish) | merged | {"paused": merge.value("paused", present=None, cleared=False)}
    )
    if not differs(known, deployments.settings_of(wish, known)):
        return Result.UNCHANGED
    deployments.replace_deployment(actor, known, wish)
    return Result.CONFIGURED


def apply_volume(actor: Actor, wish: NewVolume) -> Result:
    project = actor.project(wish.project)
    known, blank = project.volumes.filter(name=wish.name, deleted=False).first(), Volume(project=project)
    labels = Merge(known, wish).mapping("labels") if known else dict(wish.labels)
    fields = {"name": wish.name, "size": wish.size, "labels": labels}
    result = converge(known, blank, fields, partial(save_volume, actor))
    if not known:
        Merge(blank, wish)
    return result


def apply_budget(actor: Actor, wish: NewBudget) -> Result:
    project = actor.project(wish.project)
    fields = wish.model_dump(exclude={"project"})
    fields["selector"] = wish.selector.model_dump(mode="json", exclude_defaults=True)
    known = project.budgets.filter(name=wish.name).first()
    return converge(known, DisruptionBudget(project=project), fields, partial(save_budget, actor))


def apply_autoscaler(actor: Actor, wish: NewAutoscaler) -> Result:
    project, fields = actor.project(wish.project), wish.model_dump(exclude={"project"})
    known = project.autoscalers.filter(name=wish.name).first()
    return converge(known, Autoscaler(project=project), fields, partial(deployments.save_autoscaler, actor))
