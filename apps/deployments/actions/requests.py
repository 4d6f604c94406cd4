"""What people ask of deployments and autoscalers."""

import hashlib
import json
from typing import Any

from django.db import transaction
from django.utils import timezone

from apps.accounts.actors import Actor
from apps.accounts.models import Project, Role
from apps.common.errors import Conflict, Invalid, parse
from apps.deployments.actions import changes, replicas
from apps.deployments.models import Deployment
from apps.kinds import writing
from apps.kinds.rows import store
from apps.kinds.writing import changing, merged_labels
from apps.sandboxes.owner_templates import admitted
from cubespec.deployments import DeploymentChange, NewDeployment
from cubespec.labels import TEMPLATE_HASH
from cubespec.placement import LabelSelector
from cubespec.requests import NewSandbox

KEPT_REVISIONS = 10
RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"

save_autoscaler = writing.save
delete_autoscaler = delete_deployment = writing.delete


def settings_of(request: NewDeployment, known: Deployment | None) -> dict[str, Any]:
    """The columns that a request sets. What it leaves open stays as it is."""
    fields = request.model_dump(mode="json", exclude={"name", "project", "selector", "sandbox"})
    for name, default in (("replicas", 1), ("paused", False)):
        if fields[name] is None:
            fields[name] = getattr(known, name) if known else default
    selector = request.selector or LabelSelector(match_labels=request.sandbox.labels)
    fields["selector"] = selector.model_dump(mode="json", exclude_defaults=True)
    return fields | {"sandbox": with_last_restart(request.sandbox, known.sandbox if known else {})}


def with_last_restart(sandbox: NewSandbox, before: dict[str, Any]) -> dict[str, Any]:
    """Applying a manifest again must not undo a restart, which would be a second one."""
    if restarted := before.get("annotations", {}).get(RESTARTED_AT):
        sandbox = sandbox.model_copy(update={"annotations": {RESTARTED_AT: restarted} | sandbox.annotations})
    return sandbox.stored()


@transaction.atomic
def create_deployment(actor: Actor, request: NewDeployment) -> Deployment:
    project = actor.project(request.project)
    actor.require(project, Role.MEMBER)
    admit(project, request.sandbox)
    store(actor, deployment := Deployment(project=project, name=request.name, **settings_of(request, None)))
    return _carry_out(actor, deployment, {"due_at": timezone.now()})


def replace_deployment(actor: Actor, deployment: Deployment, request: NewDeployment) -> Deployment:
    with changing(actor, deployment) as deployment:
        fields = settings_of(request, deployment)
        if fields["sandbox"] != deployment.sandbox:
            admit(deployment.project, request.sandbox)
        return _carry_out(actor, deployment, fields)


def change_deployment(actor: Actor, deployment: Deployment, change: DeploymentChange) -> Deployment:
    fields = change.model_dump(exclude_none=True, exclude_defaults=True)
    with changing(actor, deployment, details=fields) as deployment:
        labels = merged_labels(deployment.labels, change.labels)
        return _carry_out(actor, deployment, fields | {"labels": labels})


def restart_deployment(actor: Actor, deployment: Deployment) -> Deployment:
    """Roll out what it has, anew."""
    with changing(actor, deployment, "restart") as deployment:
        _refuse_if_paused(deployment)
        annotations = deployment.sandbox.get("annotations", {}) | {RESTARTED_AT: timezone.now().isoformat()}
        return _carry_out(actor, deployment, {"sandbox": deployment.sandbox | {"annotations": annotations}})


def undo_rollout(actor: Actor, deployment: Deployment, number: int | None) -> Deployment:
    """Roll out an earlier revision, by default the one before."""
    with changing(actor, deployment, "undo") as deployment:
        _refuse_if_paused(deployment)
        kept = deployment.revisions.all()
        among = kept.filter(number=number) if number else kept.filter(number__lt=deployment.revision)
        if not (revision := among.last()):
            numbers = ", ".join(str(it.number) for it in kept)
            raise Invalid(
                {"revision": f"{deployment} has no {'such' if number else 'earlier'} one, only {numbers}"}
            )
        admit(deployment.project, sandbox := parse(NewSandbox, revision.sandbox))
        if not LabelSelector.model_validate(deployment.selector).matches(sandbox.labels):
            raise Invalid({"revision": f"the selector no longer selects the labels of {revision}"})
        return _carry_out(actor, deployment, {"sandbox": revision.sandbox})


def _refuse_if_paused(deployment: Deployment) -> None:
    if deployment.paused:
        raise Conflict(f"The rollout of {deployment} is paused. Resume it first.", code="paused")


def admit(project: Project, sandbox: NewSandbox) -> None:
    admitted(project, sandbox)


def _carry_out(actor: Actor, deployment: Deployment, fields: dict[str, Any]) -> Deployment:
    """The status is brought up to date here, so that the answer never shows that of an earlier request."""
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
