"""What people ask of deployments and autoscalers."""

import contextlib
import hashlib
import json
from typing import Any

from django.db import transaction
from django.utils import timezone

from apps.accounts.actions import audit, discard, store
from apps.accounts.actors import Actor
from apps.accounts.models import Project, Role
from apps.common.errors import Conflict, Invalid, parse
from apps.deployments.actions import changes, replicas
from apps.deployments.models import Autoscaler, Deployment
from apps.sandboxes import admission
from apps.sandboxes.models import Template, Volume
from cubespec.deployments import DeploymentChange, NewAutoscaler, NewDeployment, is_pod_template
from cubespec.labels import TEMPLATE_HASH
from cubespec.placement import LabelSelector
from cubespec.requests import NewSandbox, merge_labels

KEPT_REVISIONS = 10
RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"


def settings_of(wish: NewDeployment, known: Deployment | None) -> dict[str, Any]:
    """The columns that a wish sets. What it leaves open stays as it is."""
    fields = wish.model_dump(mode="json", exclude={"name", "project", "selector", "sandbox"})
    for name, default in (("replicas", 1), ("paused", False)):
        if fields[name] is None:
            fields[name] = getattr(known, name) if known else default
    selector = wish.selector or LabelSelector(match_labels=wish.sandbox.labels)
    fields["selector"] = selector.model_dump(mode="json", exclude_defaults=True)
    sandbox = wish.sandbox
    if known and (restarted := known.sandbox.get("annotations", {}).get(RESTARTED_AT)):
        sandbox = sandbox.model_copy(update={"annotations": {RESTARTED_AT: restarted} | sandbox.annotations})
    return fields | {"sandbox": sandbox.stored()}


@transaction.atomic
def create_deployment(actor: Actor, wish: NewDeployment) -> Deployment:
    project = actor.project(wish.project)
    actor.require(project, Role.MEMBER)
    _admit(project, wish.sandbox)
    store(actor, deployment := Deployment(project=project, name=wish.name, **settings_of(wish, None)))
    return _carry_out(actor, deployment, {"due_at": timezone.now()})


@transaction.atomic
def replace_deployment(actor: Actor, deployment: Deployment, wish: NewDeployment) -> Deployment:
    actor.require(deployment.project, Role.MEMBER)
    fields = settings_of(wish, deployment := changes.locked(deployment))
    if fields["sandbox"] != deployment.sandbox:
        _admit(deployment.project, wish.sandbox)
    audit(actor, "change", deployment)
    return _carry_out(actor, deployment, fields)


@transaction.atomic
def change_deployment(actor: Actor, deployment: Deployment, change: DeploymentChange) -> Deployment:
    actor.require(deployment.project, Role.MEMBER)
    deployment = changes.locked(deployment)
    fields = change.model_dump(exclude_none=True, exclude_defaults=True)
    audit(actor, "change", deployment, **fields)
    try:
        fields["labels"] = merge_labels(deployment.labels, change.labels)
    except ValueError as error:
        raise Invalid({"labels": str(error)}) from None
    return _carry_out(actor, deployment, fields)


@transaction.atomic
def restart_deployment(actor: Actor, deployment: Deployment) -> Deployment:
    """Roll out what it has, anew."""
    deployment = _unpaused(actor, deployment, "restart")
    annotations = deployment.sandbox.get("annotations", {}) | {RESTARTED_AT: timezone.now().isoformat()}
    return _carry_out(actor, deployment, {"sandbox": deployment.sandbox | {"annotations": annotations}})


@transaction.atomic
def undo_rollout(actor: Actor, deployment: Deployment, number: int | None) -> Deployment:
    """Roll out an earlier revision, by default the one before."""
    deployment = _unpaused(actor, deployment, "undo")
    kept = deployment.revisions.all()
    among = kept.filter(number=number) if number else kept.filter(number__lt=deployment.revision)
    if not (revision := among.last()):
        numbers = ", ".join(str(it.number) for it in kept)
        raise Invalid(
            {"revision": f"{deployment} has no {'such' if number else 'earlier'} one, only {numbers}"}
        )
    _admit(deployment.project, sandbox := parse(NewSandbox, revision.sandbox))
    if not LabelSelector.model_validate(deployment.selector).matches(sandbox.labels):
        raise Invalid({"revision": f"the selector no longer selects the labels of {revision}"})
    return _carry_out(actor, deployment, {"sandbox": revision.sandbox})


@transaction.atomic
def delete_deployment(actor: Actor, deployment: Deployment) -> None:
    actor.require(deployment.project, Role.MEMBER)
    deployment = changes.locked(deployment)
    discard(actor, deployment)
    replicas.remove_orphans(deployment.project_id, deployment.owner)


def _unpaused(actor: Actor, deployment: Deployment, verb: str) -> Deployment:
    actor.require(deployment.project, Role.MEMBER)
    if (deployment := changes.locked(deployment)).paused:
        raise Conflict(f"The rollout of {deployment} is paused. Resume it first.", code="paused")
    audit(actor, verb, deployment)
    return deployment


def _admit(project: Project, sandbox: NewSandbox) -> None:
    try:
        admission.admit(project, sandbox, is_pod=is_pod_template(sandbox))
    except Invalid as refusal:
        raise Invalid({f"sandbox.{name}": text for name, text in refusal.fields.items()}) from None


def _carry_out(actor: Actor, deployment: Deployment, fields: dict[str, Any]) -> Deployment:
    """The status is brought up to date here, so that the answer never shows that of an earlier wish."""
    if any(getattr(deployment, name) != value for name, value in fields.items() if name != "labels"):
        fields |= {"stalls_at": None, "retry_at": None, "failures": 0, "failure": ""}
    changes.write(deployment, **fields)
    if not (deployment.paused and deployment.revision):
        _adopt_revision(actor, deployment)
    replicas.take_stock(deployment)
    changes.wake()
    return deployment


def _adopt_revision(actor: Actor, deployment: Deployment) -> None:
    described = json.dumps([deployment.name, deployment.sandbox], sort_keys=True)
    digest = hashlib.sha256(described.encode()).hexdigest()[:10]
    if deployment.revisions.filter(number=deployment.revision, hash=digest).exists():
        return
    number = deployment.revision + 1
    deployment.revisions.filter(hash=digest).delete()
    deployment.revisions.create(number=number, hash=digest, sandbox=deployment.sandbox, created_by=actor.name)
    if last_dropped := deployment.revisions.reverse()[KEPT_REVISIONS + 1 : KEPT_REVISIONS + 2].first():
        deployment.revisions.filter(number__lte=last_dropped.number).delete()
    changes.write(deployment, revision=number)
    changes.note(
        deployment, "RollingOut", f"{actor.name} began revision {number} ({TEMPLATE_HASH}={digest})."
    )


def users_of_volume(volume: Volume, **_: Any) -> list[str]:
    return [
        it.owner
        for it in Deployment.objects.filter(project=volume.project)
        if any(mount.get("volume") == volume.name for mount in it.sandbox.get("mounts", ()))
    ]


def users_of_template(template: Template, **_: Any) -> list[str]:
    def uses(deployment: Deployment) -> bool:
        with contextlib.suppress(Invalid):
            replica = parse(NewSandbox, deployment.sandbox)
            return admission.version_for(deployment.project, replica).template == template
        return False

    return [
        it.owner
        for it in (template.project.deployments if template.project else Deployment.objects).all()
        if uses(it)
    ]


@transaction.atomic
def save_autoscaler(actor: Actor, autoscaler: Autoscaler) -> None:
    actor.require(autoscaler.project, Role.MEMBER)
    parse(
        NewAutoscaler, {it: getattr(autoscaler, it) for it in NewAutoscaler.model_fields if it != "project"}
    )
    autoscaler.due_at = timezone.now()
    store(actor, autoscaler)
    changes.wake()


@transaction.atomic
def delete_autoscaler(actor: Actor, autoscaler: Autoscaler) -> None:
    actor.require(autoscaler.project, Role.MEMBER)
    discard(actor, autoscaler)
