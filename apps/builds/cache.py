"""The results of steps, shared within a project. Builds that want the same one wait for whoever runs it."""

import hashlib
import json
from collections.abc import Awaitable, Callable
from datetime import timedelta

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from apps.accounts.models import Project
from apps.builds import actions
from apps.builds.errors import BuildError, MustWait, PullError
from apps.builds.plan import Image
from apps.builds.workspace import Workspace
from apps.common.database import in_database
from apps.sandboxes.actions import quotas
from apps.sandboxes.models import Blob, Build, CachedStep, Quota

KEPT_FOR = timedelta(days=7)


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


async def once(
    workspace: Workspace,
    key: str,
    work: Callable[[], Awaitable[Image]],
    *,
    is_fresh: bool = False,
    waits: bool = True,
    has_vm: Callable[[], bool] = lambda: False,
) -> tuple[Image, bool]:
    """The result of a step, and whether it was cached.

    If `is_fresh`, a result counts only if it was made after the build was asked for.
    A build that has a VM holds the step until it begins its next. Otherwise another could take the next one
    over, and would run it without what the VM has in its cache mounts.
    """
    build = workspace.build
    match found := await in_database(_begin, build, key, is_fresh, waits):
        case Image():
            return found, True
        case Build():
            workspace.announce_once(f"Waiting for {found.version}, which is running the same step")
            raise MustWait
    try:
        image = await work()
    except BuildError as error:
        error.output = error.output or workspace.last_output
        await in_database(_record_failure, build, key, error)
        raise
    await in_database(_record, build, key, image, stays_held=has_vm())
    return image, False


@transaction.atomic
def _begin(build: Build, key: str, is_fresh: bool, waits: bool) -> Image | Build | None:
    """The result, or the build that is making it, or None if that is now up to this one."""
    actions.hold(build)
    actions.release_finished_steps(build)
    project = build.version.template.project
    step, _ = CachedStep.objects.select_for_update().get_or_create(project=project, key=key)
    others = Build.objects.filter(pk=step.holder_id or 0, is_claimed=True).exclude(pk=build.pk)
    holder = others.select_related("version__template").first() if waits and step.holder_id else None
    is_still_held = holder and step.finished_at and step.finished_at >= holder.asked_at
    if step.finished_at and (not is_fresh or step.finished_at >= build.asked_at) and not is_still_held:
        CachedStep.objects.filter(pk=step.pk).update(used_at=timezone.now())
        actions.keep(build, step.layers)
        return Image(tuple(step.layers), step.config)
    if not waits:
        return None
    if step.failed_at and step.failed_at >= build.asked_at:
        error = (PullError if step.failure["reason"] == PullError.reason else BuildError)(
            step.failure["message"]
        )
        error.output = step.failure["output"]
        raise error
    if holder:
        Build.objects.filter(pk=build.pk).update(waits_for=step)
        return holder
    CachedStep.objects.filter(pk=step.pk).update(holder=build, used_at=timezone.now())
    return None


def _end(build: Build, key: str, **result: object) -> CachedStep:
    result = {"holder": None, "used_at": timezone.now()} | result
    project = build.version.template.project
    step, _ = CachedStep.objects.update_or_create(project=project, key=key, defaults=result)
    if not step.holder_id and Build.objects.filter(waits_for=step).update(waits_for=None):
        actions.wake()
    return step


@transaction.atomic
def _record(build: Build, key: str, image: Image, *, stays_held: bool = False) -> None:
    actions.hold(build)
    actions.keep(build, image.layers)
    ended = {"finished_at": timezone.now(), "failure": {}, "failed_at": None}
    step = _end(build, key, **image._asdict(), **ended, holder=build if stays_held else None)
    step.blobs.set(Blob.objects.filter(pk__in=image.layers))


@transaction.atomic
def _record_failure(build: Build, key: str, error: BuildError) -> None:
    actions.hold(build)
    failure = {"reason": error.reason, "message": str(error), "output": error.output}
    storable = {name: actions.storable(text) for name, text in failure.items()}
    _end(build, key, failure=storable, failed_at=timezone.now())


def find_built_in(key: str) -> str | None:
    """The digest of a built-in image. It is recorded for no project, so it counts against no quota."""
    step = CachedStep.objects.filter(project=None, key=key)
    return step.values_list("blobs", flat=True).first() if step.update(used_at=timezone.now()) else None


@transaction.atomic
def record_built_in(key: str, digest: str) -> None:
    result = {"layers": [digest], "finished_at": timezone.now()}
    step, _ = CachedStep.objects.update_or_create(project=None, key=key, defaults=result)
    step.blobs.set([Blob.objects.get(pk=digest)])


def trim(project: Project | None) -> None:
    """Layers that only the cache has may fill what is left of the disk quota. The longest unused go first."""
    if not project or not (quota := Quota.objects.filter(project=project).exclude(disk=None).first()):
        return
    room = (quota.disk or 0) - quotas.usage_of([project.pk])[project.pk]["disk"]
    sizes = dict(quotas.uncounted(project, Blob.objects.filter(cached_steps__project=project)))
    steps = CachedStep.objects.filter(project=project, holder=None)
    for pk, layers in list(steps.order_by("-used_at").values_list("pk", "layers")):
        if (needed := sum(sizes.get(it, 0) for it in set(layers))) > max(room, 0):
            steps.filter(pk=pk).delete()
        else:
            room -= needed
            sizes.update(dict.fromkeys(layers, 0))


def prune() -> None:
    """A step whose layers a template still has takes no room, so it stays."""
    old = CachedStep.objects.filter(Q(holder=None) | Q(holder__is_claimed=False))
    old = old.filter(used_at__lt=timezone.now() - KEPT_FOR)
    only_cached = Blob.objects.filter(template_versions=None)
    old.filter(Q(blobs=None) | Q(blobs__in=only_cached)).delete()
    for quota in Quota.objects.exclude(disk=None).select_related("project"):
        trim(quota.project)
