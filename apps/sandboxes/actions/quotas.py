"""Projects' quotas. Whatever adds to a project's use locks its quota first, so no race exceeds one."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from django.db import transaction
from django.db.models import BigIntegerField, Count, Func, OuterRef, Q, QuerySet, Subquery, Sum
from django.db.models.fields.json import KT
from django.db.models.functions import Cast

from apps.accounts.actors import Actor
from apps.accounts.models import Project
from apps.common.errors import Forbidden
from apps.kinds import writing
from apps.kinds.versions import with_version
from apps.sandboxes.models import (
    Blob,
    CachedStep,
    PriorityClass,
    Quota,
    Result,
    Sandbox,
    Snapshot,
    TemplateVersion,
    Upload,
    Volume,
)
from apps.sandboxes.states import HOLDING_ROOM, State
from cubespec.quotas import BOUNDS, NewQuota
from cubespec.resources import format_amount

# One that waits to run counts in full, so that the scheduler never has to refuse it.
AWAKE = (State.PENDING, *HOLDING_ROOM)
WHILE_AWAKE = {
    "cpu": "cpu_request",
    "memory": "memory_request",
    "cpu_limits": "cpu_limit",
    "memory_limits": "memory_limit",
}
_SUM_OF_SIZES = Func("size", function="SUM", output_field=BigIntegerField())


class OverQuota(Forbidden):
    code = "quota_exceeded"

    def __init__(self, message: str, needs: Mapping[str, int]) -> None:
        super().__init__(message)
        self.needs = dict(needs)


save_quota, delete_quota = writing.save, writing.delete


@transaction.atomic
def set_quota(actor: Actor, project: Project, request: NewQuota) -> Quota:
    """What the project has beyond a lowered bound stays."""
    actor.require_operator()
    lock_project(project)
    if known := Quota.objects.filter(project=project).first():
        return writing.update(actor, Quota, known.pk, request.model_dump())
    return writing.create(actor, Quota, {"project": project, **request.model_dump()})


def lock_project(project: Project) -> None:
    list(Project.objects.select_for_update(no_key=True).filter(pk=project.pk).values_list("pk"))


def quota_of(project: Project) -> Quota | None:
    return with_version(Quota.objects.filter(project=project)).first()


def as_request(quota: Quota | None) -> NewQuota:
    return NewQuota.model_construct(**{name: getattr(quota, name, None) for name in NewQuota.model_fields})


def usage_of(project_ids: Iterable[int]) -> dict[int, Counter[str]]:
    usage: dict[int, Counter[str]] = defaultdict(Counter)
    ids = list(project_ids)
    sums = {name: Sum(column) for name, column in WHILE_AWAKE.items()}
    alive = Sandbox.objects.filter(state__in=(*AWAKE, State.PAUSED), project__in=ids).order_by()
    for row in alive.values("state", "project").annotate(
        **sums, disk=Sum("disk_limit"), sandboxes=Count("*")
    ):
        counted = BOUNDS.keys() - WHILE_AWAKE if row["state"] == State.PAUSED else BOUNDS
        usage[row["project"]].update({name: row[name] for name in counted})  # type: ignore[literal-required]
    # One that sleeps counts in full, so that no quota keeps it from waking.
    asleep = Sandbox.objects.filter(idle_since__isnull=False, state=State.PAUSED, project__in=ids).order_by()
    for project, *amounts in asleep.values_list("project").annotate(**sums):
        usage[project].update(dict(zip(sums, amounts, strict=True)))
    volumes = Volume.objects.filter(project__in=ids, deleted=False).order_by()
    for project, size in volumes.values_list("project").annotate(Sum("size")):
        usage[project]["disk"] += size
    saved = Sum(Cast(KT("saved_state__bytes"), BigIntegerField()), default=0)
    for project, size in (
        Snapshot.objects.filter(project__in=ids, expires_at=None)
        .order_by()
        .values_list("project")
        .annotate(size=saved)
    ):
        usage[project]["disk"] += size
    files = _counted(OuterRef(OuterRef("pk"))).values(sum=_SUM_OF_SIZES)
    results = Result.objects.filter(project=OuterRef("pk")).order_by().values(sum=_SUM_OF_SIZES)
    projects = Project.objects.filter(pk__in=ids).order_by()
    for project, *sizes in projects.values_list("pk", Subquery(files), Subquery(results)):
        usage[project]["disk"] += sum(int(size or 0) for size in sizes)
    return usage


def room_left(project_ids: Collection[int]) -> dict[int, dict[str, int]]:
    """For each project that has a quota, what is left of the bounds that it sets."""
    if not (found := list(Quota.objects.filter(project__in=project_ids))):
        return {}
    used = usage_of(it.project_id for it in found)
    return {
        it.project_id: {
            name: bound - used[it.project_id][name]
            for name in BOUNDS
            if (bound := getattr(it, name)) is not None
        }
        for it in found
    }


def _counted(project: Project | OuterRef) -> QuerySet[Blob]:
    """Its uploads and its templates' layers, each once. What a shared template has too is free."""
    uploads = Upload.objects.filter(project=project).values("blob")
    return Blob.objects.filter(Q(pk__in=uploads) | Q(pk__in=_of_templates(project))).exclude(_shared())


def _of_templates(project: Project | OuterRef | None) -> QuerySet[Any, Any]:
    links = TemplateVersion.blobs.through.objects
    return links.filter(templateversion__template__project=project).values("blob")


def _shared() -> Q:
    cached = CachedStep.blobs.through.objects.filter(cachedstep__project=None).values("blob")
    return Q(pk__in=_of_templates(None)) | Q(pk__in=cached)


def uncounted(project: Project, blobs: QuerySet[Blob]) -> list[tuple[str, int]]:
    """The digest and size of those that would add to its use of disk."""
    return list(
        blobs.exclude(pk__in=_counted(project)).exclude(_shared()).distinct().values_list("pk", "size")
    )


def charge_files(project: Project | None, sizes: Mapping[str, int]) -> None:
    """Refuse uploads or layers that would exceed the disk quota. `sizes` is by digest."""
    if project and sizes and Quota.objects.select_for_update().filter(project=project).exclude(disk=None):
        stored = Blob.objects.filter(pk__in=list(sizes))
        free = {blob.pk for blob in stored} - dict(uncounted(project, stored)).keys()
        charge(project, {"disk": sum(size for digest, size in sizes.items() if digest not in free)})


def charge_copies(sandbox: Sandbox, count: int) -> None:
    """Refuse if the quota has no room for so many new sandboxes of the same size."""
    charge(sandbox.project, {name: amount * count for name, amount in _needs(sandbox, is_new=True).items()})


def _needs(sandbox: Sandbox, *, is_new: bool) -> dict[str, int]:
    awake = {name: getattr(sandbox, column) for name, column in WHILE_AWAKE.items()}
    return awake | ({"disk": sandbox.disk_limit, "sandboxes": 1} if is_new else {})


def charge_sandbox(sandbox: Sandbox) -> None:
    """Refuse to queue a new, paused or ended sandbox for which the quota has no room."""
    if not sandbox.policy.counts_against_quota or sandbox.is_asleep:
        return
    is_new = sandbox.state != State.PAUSED
    if (quota := charge(sandbox.project, _needs(sandbox, is_new=is_new))) and is_new:
        check_priority_class(quota, sandbox.priority_class)


def hold(project: Project) -> None:
    """Lock the quota now. Locking it after volumes or files could deadlock."""
    charge(project, {})


def charge(project: Project, more: Mapping[str, int]) -> Quota | None:
    """Refuse what would exceed the quota. The caller adds it in the same transaction."""
    if not (quota := Quota.objects.select_for_update().filter(project=project).first()):
        return None
    bounded = {
        name: amount for name, amount in more.items() if amount > 0 and getattr(quota, name) is not None
    }
    used = usage_of([project.pk])[project.pk] if bounded else Counter()
    for name, amount in bounded.items():
        if used[name] + amount > (bound := getattr(quota, name)):
            has, most, asked = (format_amount(BOUNDS[name], it) for it in (used[name], bound, amount))
            raise OverQuota(
                f"The quota of project {project} allows {name.replace('_', ' ')} of {most}. "
                f"It has {has}, and this needs {asked} more.",
                more,
            )
    return quota


def check_priority_class(quota: Quota, name: str) -> None:
    if not name or quota.priority_classes is None or name in quota.priority_classes:
        return
    if not PriorityClass.objects.filter(name=name, global_default=True).exists():
        allowed = ", ".join(quota.priority_classes) or "only the default"
        problem = f"project {quota.project} may not use {name}; it may use {allowed}"
        refusal = Forbidden(f"priority_class: {problem}", code="quota_exceeded")
        refusal.fields = {"priority_class": problem}
        raise refusal
