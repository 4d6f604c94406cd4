"""Carries out all of the manifests of a request, or none."""

from collections.abc import Iterable

from django.db import IntegrityError, transaction
from pydantic import BaseModel, Field

from apps.accounts.actors import Actor
from apps.accounts.models import Role
from apps.common.errors import Conflict, Refusal
from apps.manifests.actions import cluster as _registers_nodes  # noqa: F401
from apps.manifests.actions.kinds import apply_request
from apps.manifests.actions.merging import Result
from apps.manifests.actions.reading import Problems, Step, read_steps
from apps.manifests.actions.workloads import existing_sandbox
from cubespec.jobs import NewJob
from cubespec.requests import NewSandbox

MAX_WARNINGS = 200


class AppliedObject(BaseModel):
    kind: str
    name: str
    project: str | None
    result: Result


class Applied(BaseModel):
    objects: list[AppliedObject] = Field(description="In the order of the files.")
    warnings: list[str]
    dry_run: bool


def apply_manifests(
    actor: Actor, files: Iterable[tuple[str, bytes]], *, project: str | None = None, dry_run: bool = False
) -> Applied:
    """A dry run does everything, and then rolls it back."""
    warnings: list[str] = []
    steps = read_steps(files, warnings, project=project or actor.project().name, only_there=bool(project))
    with transaction.atomic():
        outcomes = _carry_out(actor, steps)
        transaction.set_rollback(dry_run)
    distinct = list(dict.fromkeys(warnings))
    if (surplus := len(distinct) - MAX_WARNINGS) > 0:
        distinct[MAX_WARNINGS:] = [f"and {surplus} more"]
    return Applied(objects=[outcomes[it] for it in sorted(outcomes)], warnings=distinct, dry_run=dry_run)


def _carry_out(actor: Actor, steps: list[Step]) -> dict[int, AppliedObject]:
    problems, outcomes = Problems(), {}
    firsts: dict[tuple[object, ...], Step] = {}
    # A priority class gives up being the default before another becomes it.
    turns = sorted(
        enumerate(steps), key=lambda it: (it[1].stage, getattr(it[1].request, "global_default", False))
    )
    for position, step in turns:
        name, project = step.request.name, getattr(step.request, "project", None)
        first = firsts.setdefault((step.kind, project if step.kind.in_project else None, name), step)
        if first is not step:
            if first.request != step.request:
                place = f"{first.manifest.root.file}:{first.manifest.root.line}"
                problems.add(step.draft.blame("name", f"{name} is already defined otherwise, at {place}"))
            continue
        try:
            if result := _apply(actor, step):
                outcomes[position] = AppliedObject(
                    kind=step.manifest.kind, name=name, project=project, result=result
                )
        except Refusal as refusal:
            path, problem = next(iter(refusal.fields.items()), ("name", refusal.message))
            problems.add(step.draft.blame(path, problem), refusal)
    problems.raise_any()
    return outcomes


def _apply(actor: Actor, step: Step) -> Result | None:
    if step.kind.in_project:
        actor.require(actor.project(step.request.project), Role.MEMBER)
    is_replica = isinstance(step.request, NewSandbox) and step.manifest.controller
    if is_replica and not existing_sandbox(actor, step.request):
        step.manifest.metadata["ownerReferences"].warn(
            f"{step.request.name} is skipped: its owner makes replicas"
        )
        return None
    if isinstance(step.request, NewJob) and step.manifest.controller:
        step.manifest.metadata["ownerReferences"].warn(
            f"{step.request.name} is skipped: its cron job makes it"
        )
        return None
    try:
        with transaction.atomic():
            return apply_request(step.request, actor, step.manifest.kind)
    except IntegrityError:
        raise Conflict("It was changed by someone else meanwhile. Try again.") from None
