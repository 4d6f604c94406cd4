"""Applies sandboxes and deployments."""

from pydantic.alias_generators import to_camel

from apps.accounts.actors import Actor
from apps.common.errors import Conflict, Invalid, parse
from apps.deployments.actions import requests as deployments
from apps.kinds import writing
from apps.manifests.actions.kinds import apply_request
from apps.manifests.actions.merging import Merge, Result, differs
from apps.sandboxes.actions import requests as sandboxes
from apps.sandboxes.actions.updates import IN_PLACE, update_sandbox
from apps.sandboxes.models import Sandbox
from apps.sandboxes.states import State
from cubespec.deployments import NewDeployment
from cubespec.network import NetworkPolicy
from cubespec.requests import LabelChange, NewSandbox

_MAY_CHANGE = {"name", "project", "labels", "annotations", "network", *IN_PLACE}


def existing_sandbox(actor: Actor, request: NewSandbox) -> Sandbox | None:
    return (
        actor.project(request.project)
        .sandboxes.exclude(state=State.DELETED)
        .filter(name=request.name)
        .first()
    )


@apply_request.register
def apply_sandbox(request: NewSandbox, actor: Actor, manifest_kind: str) -> Result:
    if not (known := existing_sandbox(actor, request)):
        Merge(sandboxes.create_sandbox(actor, request, is_pod=manifest_kind == "Pod")[0], request)
        return Result.CREATED
    if (known := writing.lock(known)).is_being_deleted:
        raise Conflict(f"Sandbox {known.name} is being deleted. Apply this again once it is gone.")
    _refuse_another_spec(known, request)
    merge = Merge(known, request)
    if labels := merge.label_changes():
        sandboxes.label_sandbox(actor, known, LabelChange(labels=labels))
    annotations = parse(NewSandbox, {"annotations": merge.mapping("annotations")}).annotations
    if annotated := annotations != known.annotations:
        sandboxes.annotate_sandbox(actor, known, annotations)
    present = NetworkPolicy.model_validate(known.network)
    if (policy := merge.value("network", present=present, cleared=NetworkPolicy())) != present:
        sandboxes.change_network(actor, known, policy)
    updated = update_sandbox(actor, known, request)
    return Result.CONFIGURED if updated or labels or annotated or policy != present else Result.UNCHANGED


def _refuse_another_spec(known: Sandbox, request: NewSandbox) -> None:
    before, now = known.request, request.stored()
    keeps_image = not known.policy.may_change_image or not (before.get("image") and request.image)
    may_change = _MAY_CHANGE - {"image"} if keeps_image else _MAY_CHANGE
    if changed := [it for it in now | before if it not in may_change and before.get(it) != now.get(it)]:
        raise Invalid(
            {
                changed[0]: f"sandbox {known.name} exists with another {', '.join(map(to_camel, changed))}. "
                "Only its labels, annotations, network, image, tolerations, lifetime and grace period can "
                "change: delete it first, or use a Deployment"
            }
        )


@apply_request.register
def apply_deployment(request: NewDeployment, actor: Actor, _: str) -> Result:
    if not (known := actor.project(request.project).deployments.filter(name=request.name).first()):
        Merge(deployments.create_deployment(actor, request), request)
        return Result.CREATED
    merge = Merge(known := writing.lock(known), request)
    merged = {name: merge.mapping(name) for name in ("labels", "annotations")}
    request = parse(
        NewDeployment, dict(request) | merged | {"paused": merge.value("paused", present=None, cleared=False)}
    )
    if not differs(known, deployments.settings_of(request, known)):
        return Result.UNCHANGED
    deployments.replace_deployment(actor, known, request)
    return Result.CONFIGURED
