"""A build's row. A builder holds it on a lease, and one that has lost that can write nothing."""

from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Exists, F, Func, OuterRef, Q, QuerySet, Subquery, Value
from django.db.models.functions import Concat, Length
from django.utils import timezone

from apps.accounts.actors import CLUSTER
from apps.accounts.models import Project
from apps.builds.errors import BuildError, PullError, Superseded
from apps.common import hints
from apps.sandboxes.actions import changes, quotas, templates
from apps.sandboxes.actions.requests import create_sandbox, extend_sandbox
from apps.sandboxes.models import Build, CachedStep, Sandbox, TemplateVersion
from apps.sandboxes.owners import BUILDER
from apps.sandboxes.states import State
from cubespec.reasons import Reason
from cubespec.requests import NewSandbox

BUILD_TASK = "builds.build"
SYSTEM_PROJECT = "cubeweb-system"  # Where shared templates are built, out of every member's reach.
LEASE = timedelta(seconds=60)
SANDBOX_LEASE_SECONDS = 600
MAX_INTERRUPTIONS = 3
MAX_LOG = 2 << 20
OUTPUT_LINES = 10  # Of a step that failed, in the version's message.
LONGEST_BACKOFF_SECONDS = 300
KEPT_VERSIONS = 10

Version = TemplateVersion.State


def wake(**_: Any) -> None:
    hints.send_on_commit(BUILD_TASK, queue="builds")


def due() -> QuerySet[Build]:
    """A failed pull, or a built-in template, is tried again only while a sandbox waits for it."""
    awaited = Exists(Sandbox.objects.filter(template_version=OuterRef("version"), state=State.PENDING))
    is_next = Exists(Sandbox.objects.filter(next_version=OuterRef("version")))
    is_blocked = Exists(CachedStep.objects.filter(pk=OuterRef("waits_for"), holder__is_claimed=True))
    return Build.objects.filter(
        Q(version__state=Version.BUILDING) | Q(awaited) | Q(is_next), ~is_blocked, due_at__lte=timezone.now()
    )


def claim(**only: object) -> Build | None:
    """The oldest build of the projects that have the fewest running."""
    project = "version__template__project"
    running = Build.objects.filter(**{project: OuterRef(project)}, is_claimed=True, **only).order_by()
    queue = (
        due().filter(**only).annotate(running=Subquery(running.values(count=Func("pk", function="COUNT"))))
    )
    for pk in list(queue.order_by("running", "asked_at").values_list("pk", flat=True)[:20]):
        with transaction.atomic():
            rows = due().select_for_update(of=["self"]).select_related("version__template__project")
            if not (build := rows.filter(pk=pk).first()):
                continue
            build.interruptions += build.is_claimed
            build.attempt, build.is_claimed, build.due_at = build.attempt + 1, True, timezone.now() + LEASE
            if build.version.state != Version.BUILDING:
                build.log, build.asked_at, build.finished_at = "", timezone.now(), None
            build.waits_for = None
            build.save()
            build.held_steps.update(holder=None)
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


def storable(text: str) -> str:
    """Names of files and a step's output may hold any bytes."""
    return text.replace("\0", "").encode(errors="replace").decode()


def append_log(build: Build, text: str, *, is_last: bool = False) -> None:
    rows = _held(build) if is_last else _held(build).alias(length=Length("log")).filter(length__lt=MAX_LOG)
    rows.update(log=Concat(F("log"), Value(storable(text))))
    templates.build_logs.send([(build.version_id, None)])


def hold(build: Build) -> None:
    """Begins a transaction that may `keep` layers."""
    if project := build.version.template.project:
        quotas.hold(project)
    _locked_version(build)


@transaction.atomic
def charge(build: Build, digest: str, size: int) -> None:
    """Refuses a layer for which the quota has no room, before it is stored."""
    quotas.charge_files(build.version.template.project, {digest: size})


def keep(build: Build, layers: Collection[str]) -> None:
    """They stay in the store, and count against the quota, at least until the build ends."""
    templates.add_files(build.version, layers)


def has_started(build: Build, image: str, config: Mapping[str, Any]) -> bool:
    """Whether a version with the same root, size and start command is ready."""
    template, limits = build.version.template, build.version.limits
    key = TemplateVersion(image=image, limits=limits, **config).spec(template).key
    return template.versions.filter(key=key, limits=limits, state=Version.READY).exists()


@transaction.atomic
def start_sandbox(build: Build, image: str, config: Mapping[str, Any], asked: dict[str, Any]) -> Sandbox:
    """One that runs the version as it stands so far."""
    templates.set_contents(version := _locked_version(build), image, config)
    project = version.template.project or Project.objects.get_or_create(name=SYSTEM_PROJECT)[0]
    request = NewSandbox.model_validate(asked | {"project": project.name, "lifetime": SANDBOX_LEASE_SECONDS})
    owner = f"{BUILDER}{version.template}"
    return create_sandbox(CLUSTER, request, owner=owner, version=version, made_for=version.created_by)[0]


def release_finished_steps(build: Build) -> None:
    """Let the builds go on that wait for a step which this one has finished."""
    if steps := list(build.held_steps.filter(finished_at__gte=build.asked_at).values_list("pk", flat=True)):
        CachedStep.objects.filter(pk__in=steps).update(holder=None)
        if Build.objects.filter(waits_for__in=steps).update(waits_for=None):
            wake()


@transaction.atomic
def remove_sandboxes(build: Build) -> None:
    release_finished_steps(build)
    for sandbox in changes.lock(pk__in=list(_sandboxes(build).values_list("pk", flat=True))):
        changes.remove(sandbox, Reason.DELETED, "The build has no more use for it.")


@transaction.atomic
def succeed(build: Build, image: str, config: Mapping[str, Any]) -> None:
    version = _locked_version(build)
    append_log(build, f"==> {version} is ready\n", is_last=True)
    _let_go(build, None, finished_at=timezone.now(), encrypted_login="")
    if not (build.is_lookup and templates.drop_if_unchanged(version, image, config)):
        templates.finish_version(version, image, config)


@transaction.atomic
def fail(build: Build, error: BuildError) -> None:
    output = "" if isinstance(error, PullError) else "\n".join(error.output.splitlines()[-OUTPUT_LINES:])
    message = f"{str(error)[-4000:]}\n{'' if output in str(error) else output}".strip()
    templates.fail_version(_locked_version(build), error.reason, storable(message))
    log = _held(build).values_list("log", flat=True).get()
    # The log lacks the output if it is full, or if another build ran the step.
    missing = "" if output.strip() in "\n".join(log[-2 * len(error.output) - 100 :].splitlines()) else output
    append_log(build, f"{missing}\n".lstrip() + f"==> Failed: {error}\n", is_last=True)
    backoff = timedelta(seconds=min(5 * 2 ** min(build.attempt, 10), LONGEST_BACKOFF_SECONDS))
    may_pass = isinstance(error, PullError) or build.version.template.is_built_in
    _let_go(
        build,
        backoff if may_pass else None,
        finished_at=timezone.now(),
        failed_step=error.step,
        encrypted_login="",
    )


@transaction.atomic
def put_off(build: Build, *, interrupted: bool) -> None:
    """One that waits for a step is due as soon as that has ended."""
    _locked_version(build)
    is_blocked = _held(build).exclude(waits_for=None).exists()
    _let_go(
        build, timedelta(seconds=0 if is_blocked else 2), interruptions=F("interruptions") + int(interrupted)
    )


def _let_go(build: Build, again_after: timedelta | None, **fields: object) -> None:
    remove_sandboxes(build)
    build.held_steps.update(holder=None)
    due_at = None if again_after is None else timezone.now() + again_after
    _held(build).update(is_claimed=False, due_at=due_at, **fields)


def prune_versions() -> None:
    """The old ones that nothing uses, and that have no tag."""
    used = Exists(Sandbox.objects.filter(template_version=OuterRef("pk")))
    old = TemplateVersion.objects.filter(
        number__lte=F("template__last_number") - KEPT_VERSIONS, saved_snapshots=None
    )
    for pk in list(old.exclude(used).exclude(state=Version.BUILDING).values_list("pk", flat=True)):
        with transaction.atomic():
            version = old.exclude(used).filter(pk=pk).first()
            if version and version not in (version.template.current, *version.template.tagged().values()):
                version.delete()
