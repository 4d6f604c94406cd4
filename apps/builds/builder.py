"""One build, from its source to a version that is known to start."""

import asyncio
import contextlib
import functools
import logging
import sys
import tempfile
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
from apps.builds.workshop import Workshop
from apps.builds.workspace import Workspace
from apps.common.database import in_database
from apps.common.errors import Refusal
from apps.sandboxes import sources
from apps.sandboxes.actions import templates
from apps.sandboxes.models import Build, RegistryLogin, Sandbox, TemplateVersion
from apps.sandboxes.states import State
from cubespec.images import is_latest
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
        folder = held.enter_context(tempfile.TemporaryDirectory(dir=settings.FILE_UPLOAD_TEMP_DIR))
        workshop = Workshop(Path(folder), held, build)
        work = asyncio.create_task(Builder(build, workshop).run())
        try:
            await _attend(build, workshop, work)
        finally:
            work.cancel()
            await asyncio.wait([work])
        await in_database(_conclude, build, work)


async def _attend(build: Build, workshop: Workshop, work: "asyncio.Task[Any]") -> None:
    renewed, is_done = time.monotonic(), False
    while not (is_done or stopping.is_set()):
        is_done = bool((await asyncio.wait([work], timeout=TICK_SECONDS))[0])
        if text := workshop.unsaved_log:
            workshop.unsaved_log = ""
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
    elif isinstance(error, Interrupted) or (isinstance(error, StreamError) and error.code in LOST_SANDBOX):
        actions.append_log(build, f"==> Interrupted: {error}\n")
        actions.put_off(build, interrupted=True)
    else:
        if not isinstance(error, BuildError | Refusal | StreamError | OSError | Superseded):
            log.error("Cannot build %s", build.version, exc_info=error)
        actions.fail(build, error if isinstance(error, BuildError) else BuildError(str(error)))
    cache.trim(build.version.template.project)


class Builder:
    def __init__(self, build: Build, workshop: Workshop) -> None:
        self._build, self._workshop = build, workshop
        self._template = build.version.template
        self._workspace = Workspace(workshop, self._sandbox_for_steps)

    @functools.cached_property
    def _recipe(self) -> Recipe:
        return Recipe.model_validate(self._build.recipe)

    async def run(self) -> Image:
        recipe = self._recipe
        with _named("base"):
            stages = await self._plan()
        layers, inherited = await Stages(self._workspace).build(stages)
        config = templates.configured(inherited, recipe)
        if recipe.sdk_steps is not None and await self._workspace.has_programs("dockerd", "sudo"):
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
                self._workshop.announce_once(f"Warning: {warning}")
            images = {name: await self._image_named(name) for name in file.outside_names}
            context = Context(recipe.context, from_recipe.files_of(recipe), recipe.ignore)
            return from_dockerfile.plan(file, images, context)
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
            return await pulling.load_archive(self._workspace, recipe.archive)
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
        return await pulling.pull(self._workspace, reference, logins, looks_up=looks_up)

    async def _parent(self, reference: str) -> Image:
        parent = await in_database(sources.find_version, self._template.project, reference, "parent")
        if parent.state == TemplateVersion.State.BUILDING:
            self._workshop.announce_once(f"Waiting for {reference} to be built")
            raise MustWait
        if not parent.is_ready:
            raise BuildError(f"Its parent {reference} could not be built. {parent.message}")
        self._workshop.announce_once(f"Starting from {reference}")
        # Every node has `base` already, but steps need it in the store.
        image = (
            await self._built_in(BASE) if parent.image == BASE and self._recipe.has_steps else parent.image
        )
        return Image((image, *parent.layers), templates.config_of(parent))

    async def _built_in(self, name: str) -> str:
        """Our own recipes are trusted, and are built on this machine into the cache that all homes share."""
        command = sys.executable, "-P", "-m", "cubenode.images", settings.CACHE_FOLDER, name
        status = (path := Path(await self._workshop.run(*command))).stat()
        key = cache.key_of("built-in", str(path), status.st_size, status.st_mtime_ns)
        if not (self._build.uses_cache and (digest := await in_database(cache.find_built_in, key))):
            digest = await self._workshop.store(path, is_built_in=True)
            await in_database(cache.record_built_in, key, digest)
        return digest

    async def _sandbox_for_steps(self, layers: tuple[str, ...]) -> Sandbox:
        size = self._build.version.size(self._template)
        limits = size["limits"] | {
            name: max(size["limits"][name], it) for name, it in LEAST_FOR_STEPS.items()
        }
        wish = {
            "limits": format_resources(limits),
            "requests": format_resources(dict.fromkeys(limits, 0) | size["requests"]),
        }
        return await self._running_sandbox(
            layers, {"env": {}, "user": "root", "workdir": "", "start": {}}, wish
        )

    async def _try_start(self, layers: tuple[str, ...], config: Config) -> None:
        contents = config | {"layers": list(layers[1:])}
        if self._build.uses_cache and await in_database(
            actions.has_started, self._build, layers[0], contents
        ):
            self._workshop.announce("Trying the start command (cached)")
        else:
            self._workshop.announce("Trying the start command")
            await self._running_sandbox(layers, config, {})

    async def _running_sandbox(self, layers: tuple[str, ...], config: Config, wish: Config) -> Sandbox:
        wish, config = wish | {"queue_timeout": PLACEMENT_SECONDS}, config | {"layers": list(layers[1:])}
        sandbox = await in_database(actions.start_sandbox, self._build, layers[0], config, wish)
        row, said = Sandbox.objects.select_related("node").filter(pk=sandbox.pk), ""
        while (sandbox := await in_database(row.get)).state != State.RUNNING:
            if sandbox.start_failures or sandbox.reason in ("StartFailed", "QueueTimeout"):
                failure = await in_database(sandbox.events.filter(reason="StartFailed").last)
                raise BuildError(failure.message if failure else sandbox.message)
            if sandbox.state not in (State.PENDING, State.STARTING):
                raise Interrupted(sandbox.message)
            if sandbox.message not in ("", said):
                self._workshop.write(f"Waiting: {(said := sandbox.message)}\n")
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
