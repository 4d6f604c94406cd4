"""A build's row. A builder holds it on a lease, and one that has lost that can write nothing."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Exists, F, OuterRef, Q, QuerySet, Value
from django.db.models.functions import Concat, Length
from django.utils import timezone

from apps.accounts.actors import CLUSTER
from apps.accounts.models import Project
from apps.builds.errors import BuildError, PullError, Superseded
from apps.common import hints
from apps.sandboxes.actions import changes, templates
from apps.sandboxes.actions.requests import create_sandbox, extend_sandbox
from apps.sandboxes.models import Build, Sandbox, TemplateVersion
from apps.sandboxes.models.sandbox import BUILDER
from apps.sandboxes.states import State
from cubespec.requests import NewSandbox

BUILD_TASK = "builds.build"
SYSTEM_PROJECT = "cubeweb-system"  # Where shared templates are built, out of every member's reach.
LEASE = timedelta(seconds=60)
SANDBOX_LEASE_SECONDS = 600
MAX_INTERRUPTIONS = 3
MAX_LOG = 2 << 20
LONGEST_BACKOFF_SECONDS = 300
KEPT_VERSIONS = 10

Version = TemplateVersion.State


def wake(**_: Any) -> None:
    hints.send_on_commit(BUILD_TASK, queue="builds")


def due() -> QuerySet[Build]:
    """A failed pull, or a built-in template, is tried again only while a sandbox waits for it."""
    awaited = Exists(Sandbox.objects.filter(template_version=OuterRef("version"), state=State.PENDING))
    is_next = Exists(Sandbox.objects.filter(next_version=OuterRef("version")))
    return Build.objects.filter(
        Q(version__state=Version.BUILDING) | Q(awaited) | Q(is_next), due_at__lte=timezone.now()
    )


def claim() -> Build | None:
    for pk in list(due().order_by("due_at").values_list("pk", flat=True)[:20]):
        with transaction.atomic():
            rows = due().select_for_update(of=["self"]).select_related("version__template__project")
            if not (build := rows.filter(pk=pk).first()):
                continue
            build.interruptions += build.is_claimed
            build.attempt, build.is_claimed, build.due_at = build.attempt + 1, True, timezone.now() + LEASE
            build.log = build.log if build.version.state == Version.BUILDING else ""
            build.save()
            TemplateVersion.objects.filter(pk=build.version_id).update(state=Version.BUILDING)
            remove_sandboxes(build)
            if build.interruptions < MAX_INTERRUPTIONS:
                return build
            fail(build, BuildError(f"It was interrupted {MAX_INTERRUPTIONS} times."))
    return None


def _held(build: Build) -> QuerySet[Build]:
    return Build.objects.filter(pk=build.pk, attempt=build.attempt, is_claimed=True)


def _locked_version(build: Build) -> TemplateVersion:
    if not _held(build).update(due_at=timezone.now() + LEASE):
        raise Superseded
    return TemplateVersion.objects.select_for_update().get(pk=build.version_id)


def _sandboxes(build: Build) -> QuerySet[Sandbox]:
    return Sandbox.objects.filter(template_version=build.version_id, owner__startswith=BUILDER).exclude(
        state=State.DELETED
    )


@transaction.atomic
def renew(build: Build) -> None:
    _locked_version(build)
    for sandbox in _sandboxes(build).filter(state=State.RUNNING, expires_at__lt=timezone.now() + 2 * LEASE):
        extend_sandbox(CLUSTER, sandbox, SANDBOX_LEASE_SECONDS)


def append_log(build: Build, text: str) -> None:
    with_room = _held(build).alias(length=Length("log")).filter(length__lt=MAX_LOG)
    with_room.update(log=Concat(F("log"), Value(text.replace("\0", ""))))


@transaction.atomic
def start_sandbox(build: Build, image: str, config: Mapping[str, Any], wish: dict[str, Any]) -> Sandbox:
    """One that runs the version as it stands so far."""
    templates.set_contents(version := _locked_version(build), image, config)
    project = version.template.project or Project.objects.get_or_create(name=SYSTEM_PROJECT)[0]
    request = NewSandbox.model_validate(wish | {"project": project.name, "lifetime": SANDBOX_LEASE_SECONDS})
    return create_sandbox(CLUSTER, request, owner=f"{BUILDER}{version.template}", version=version)[0]


@transaction.atomic
def remove_sandboxes(build: Build) -> None:
    for sandbox in changes.lock(pk__in=list(_sandboxes(build).values_list("pk", flat=True))):
        changes.remove(sandbox, "Deleted", "The build has no more use for it.")


@transaction.atomic
def succeed(build: Build, image: str, config: Mapping[str, Any]) -> None:
    version = _locked_version(build)
    append_log(build, f"==> {version} is ready\n")
    templates.finish_version(version, image, config)
    _let_go(build, None)


@transaction.atomic
def fail(build: Build, error: BuildError) -> None:
    templates.fail_version(_locked_version(build), error.reason, str(error)[-4000:])
    append_log(build, f"==> Failed: {error}\n")
    backoff = timedelta(seconds=min(5 * 2 ** min(build.attempt, 10), LONGEST_BACKOFF_SECONDS))
    may_pass = isinstance(error, PullError) or build.version.template.is_built_in
    _let_go(build, backoff if may_pass else None)


@transaction.atomic
def put_off(build: Build, *, interrupted: bool) -> None:
    _locked_version(build)
    _held(build).update(interruptions=F("interruptions") + int(interrupted))
    _let_go(build, timedelta(seconds=2))


def _let_go(build: Build, again_after: timedelta | None) -> None:
    remove_sandboxes(build)
    _held(build).update(is_claimed=False, due_at=again_after and timezone.now() + again_after)


def prune_versions() -> None:
    """The old ones that nothing uses."""
    used = Exists(Sandbox.objects.filter(template_version=OuterRef("pk")))
    old = TemplateVersion.objects.filter(
        number__lte=F("template__last_number") - KEPT_VERSIONS, saved_snapshots=None
    )
    for pk in list(old.exclude(used).exclude(state=Version.BUILDING).values_list("pk", flat=True)):
        with transaction.atomic():
            version = old.exclude(used).filter(pk=pk).first()
            if version and version != version.template.current:
                version.delete()
