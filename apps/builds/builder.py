"""One build, from its source to a version that is known to start."""

import asyncio
import contextlib
import functools
import logging
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from django.conf import settings

from apps.builds import actions, cache, from_dockerfile, from_recipe, from_sdk, pulling
from apps.builds.errors import BuildError, Interrupted, MustWait, Superseded
from apps.builds.plan import Config, Context, Image, Stage
from apps.builds.stages import Stages
from apps.builds.steps import LOST_SANDBOX
from apps.builds.working_root import WorkingRoot
from apps.builds.workspace import Workspace
from apps.common import scratch
from apps.common.database import in_database
from apps.common.errors import DATABASE_TROUBLE, Refusal
from apps.sandboxes import sources
from apps.sandboxes.actions import templates
from apps.sandboxes.models import Build, RegistryLogin, Sandbox, TemplateVersion
from apps.sandboxes.states import State
from cubespec.images import is_latest
from cubespec.reasons import Reason
from cubespec.resources import DISK, MEMORY, format_resources
from cubespec.streams import StreamError
from cubespec.templates import BASE, Recipe

TICK_SECONDS = 0.3
RENEWAL_SECONDS = 5
PLACEMENT_SECONDS = 1800
LEAST_FOR_STEPS = {MEMORY: 1 << 30, DISK: 32 << 30}

log = logging.getLogger(__name__)
stopping = threading.Event()  # Builds are then handed back, since they may take hours.


async def carry_out(build: Build) -> None:
    with contextlib.suppress(Superseded), contextlib.ExitStack() as held:
        workspace = Workspace(held.enter_context(scratch.folder("build-")), held, build)
        work = asyncio.create_task(Builder(build, workspace).run())
        try:
            await _attend(build, workspace, work)
        finally:
            work.cancel()
            await asyncio.wait([work])
        await in_database(_conclude, build, work)


async def _attend(build: Build, workspace: Workspace, work: "asyncio.Task[Any]") -> None:
    renewed, is_done = time.monotonic(), False
    while not (is_done or stopping.is_set()):
        is_done = bool((await asyncio.wait([work], timeout=TICK_SECONDS))[0])
        if text := workspace.unsaved_log:
            workspace.unsaved_log = ""
            await in_database(actions.append_log, build, text)
        if time.monotonic() > renewed + RENEWAL_SECONDS:
            renewed = time.monotonic()
            await in_database(actions.renew, build)


def _conclude(build: Build, work: "asyncio.Task[Image]") -> None:
    if work.cancelled():
        actions.append_log(build, "==> Interrupted: its builder was stopped\n")
        actions.put_off(build, interrupted=False)
    elif (error := work.exception()) is None:
        layers, config = work.result()
        actions.succeed(build, layers[0], config | {"layers": list(layers[1:])})
    elif isinstance(error, MustWait):
        actions.put_off(build, interrupted=False)
        return
    elif isinstance(error, (Interrupted, *DATABASE_TROUBLE)) or (
        isinstance(error, StreamError) and error.code in LOST_SANDBOX
    ):
        actions.append_log(build, f"==> Interrupted: {error}\n")
        actions.put_off(build, interrupted=True)
    else:
        if not isinstance(error, BuildError | Refusal | StreamError | OSError | Superseded):
            log.error("Cannot build %s", build.version, exc_info=error)
        actions.fail(build, error if isinstance(error, BuildError) else BuildError(str(error)))
    cache.trim(build.version.template.project)


class Builder:
    def __init__(self, build: Build, workspace: Workspace) -> None:
        self._build, self._workspace = build, workspace
        self._template = build.version.template
        self._working_root = WorkingRoot(workspace, self._sandbox_for_steps)

    @functools.cached_property
    def _recipe(self) -> Recipe:
        return Recipe.model_validate(self._build.recipe)

    async def run(self) -> Image:
        recipe = self._recipe
        with _named("base"):
            stages = await self._plan()
        layers, inherited = await Stages(self._working_root).build(stages)
        config = templates.configured(inherited, recipe)
        if recipe.sdk_steps is not None and await self._working_root.has_programs("dockerd", "sudo"):
            config = from_sdk.with_docker_daemon(config)
        if config.get("start"):
            with _named("finalize"):
                await self._try_start(layers, config)
        return Image(layers, config)

    async def _plan(self) -> list[Stage]:
        recipe = self._recipe
        if recipe.dockerfile:
            file = recipe.read_dockerfile()
            for warning in file.warnings:
                self._workspace.announce_once(f"Warning: {warning}")
            images = {name: await self._image_named(name) for name in file.outside_names}
            context = Context(recipe.context, from_recipe.files_of(recipe), recipe.ignore)
            return from_dockerfile.plan(file, images, context, recipe.secrets)
        base = await self._source()
        if recipe.sdk_steps is not None:
            return [from_sdk.plan(recipe.sdk_steps, base, is_template=not recipe.image)]
        return [from_recipe.plan(recipe, base, templates.configured(base.config, recipe))]

    async def _image_named(self, name: str) -> Image:
        if parent := self._build.parents.get(name):
            return await self._parent(parent)
        return await self._pull(name, looks_up=is_latest(name))

    async def _source(self) -> Image:
        recipe = self._recipe
        if recipe.archive:
            return await pulling.load_archive(self._working_root, recipe.archive)
        if recipe.image:
            return await self._pull(
                recipe.image, looks_up=recipe.sdk_steps is None or is_latest(recipe.image)
            )
        if recipe.parent:
            return await self._parent(recipe.parent)
        return Image((await self._built_in(self._template.name),), templates.BUILT_IN_CONFIG)

    async def _pull(self, reference: str, *, looks_up: bool) -> Image:
        logins = await in_database(
            lambda: list(RegistryLogin.objects.filter(project=self._template.project_id))
        )
        if self._build.login:
            logins.append(RegistryLogin(registry=pulling.registry_for(reference), **self._build.login))
        looks_up |= not self._build.uses_cache
        return await pulling.pull(self._working_root, reference, logins, looks_up=looks_up)

    async def _parent(self, reference: str) -> Image:
        parent = await in_database(sources.find_version, self._template.project, reference, "parent")
        if parent.state == TemplateVersion.State.BUILDING:
            self._workspace.announce_once(f"Waiting for {reference} to be built")
            raise MustWait
        if not parent.is_ready:
            raise BuildError(f"Its parent {reference} could not be built. {parent.message}")
        self._workspace.announce_once(f"Starting from {reference}")
        # Every node has `base` already, but steps need it in the store.
        image = (
            await self._built_in(BASE) if parent.image == BASE and self._recipe.has_steps else parent.image
        )
        return Image((image, *parent.layers), templates.config_of(parent))

    async def _built_in(self, name: str) -> str:
        """Our own recipes are trusted, and are built on this machine into the cache that all homes share."""
        command = sys.executable, "-P", "-m", "cubenode.images", settings.CACHE_FOLDER, name
        status = (path := Path(await self._workspace.run(*command))).stat()
        key = cache.key_of("built-in", str(path), status.st_size, status.st_mtime_ns)
        if not (self._build.uses_cache and (digest := await in_database(cache.find_built_in, key))):
            digest = await self._workspace.store(path, is_built_in=True)
            await in_database(cache.record_built_in, key, digest)
        return digest

    async def _sandbox_for_steps(self, layers: tuple[str, ...]) -> Sandbox:
        size = self._build.version.size(self._template)
        limits = size["limits"] | {
            name: max(size["limits"][name], it) for name, it in LEAST_FOR_STEPS.items()
        }
        request = {
            "limits": format_resources(limits),
            "requests": format_resources(dict.fromkeys(limits, 0) | size["requests"]),
        }
        return await self._running_sandbox(
            layers, {"env": {}, "user": "root", "workdir": "", "start": {}}, request
        )

    async def _try_start(self, layers: tuple[str, ...], config: Config) -> None:
        contents = config | {"layers": list(layers[1:])}
        if self._build.uses_cache and await in_database(
            actions.has_started, self._build, layers[0], contents
        ):
            self._workspace.announce("Trying the start command (cached)")
        else:
            self._workspace.announce("Trying the start command")
            await self._running_sandbox(layers, config, {})

    async def _running_sandbox(self, layers: tuple[str, ...], config: Config, request: Config) -> Sandbox:
        request, config = (
            request | {"queue_timeout": PLACEMENT_SECONDS},
            config | {"layers": list(layers[1:])},
        )
        sandbox = await in_database(actions.start_sandbox, self._build, layers[0], config, request)
        row, said = Sandbox.objects.select_related("node").filter(pk=sandbox.pk), ""
        while (sandbox := await in_database(row.get)).state != State.RUNNING:
            has_failed = sandbox.start_failures or sandbox.reason == Reason.START_FAILED
            # A start command fails the same way each time. A bare VM's failure may be its node's.
            is_final = sandbox.state not in (State.PENDING, State.STARTING) or config.get("start")
            if sandbox.reason == Reason.QUEUE_TIMEOUT or (has_failed and is_final):
                failure = await in_database(sandbox.events.filter(reason=Reason.START_FAILED).last)
                raise BuildError(failure.message if failure else sandbox.message)
            if sandbox.state not in (State.PENDING, State.STARTING):
                raise Interrupted(sandbox.message)
            if sandbox.message not in ("", said):
                self._workspace.write(f"Waiting: {(said := sandbox.message)}\n")
            await asyncio.sleep(TICK_SECONDS)
        return sandbox


@contextlib.contextmanager
def _named(step: str) -> Iterator[None]:
    """The E2B SDK has names for what comes before and after the steps."""
    try:
        yield
    except BuildError as error:
        error.step = error.step or step
        raise
