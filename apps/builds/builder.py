"""One build, from its source to a version that is known to start."""

import asyncio
import contextlib
import logging
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from django.conf import settings

from apps.builds import actions, pulling, steps
from apps.builds.errors import BuildError, Interrupted, Superseded
from apps.builds.root import Root
from apps.builds.workshop import Workshop
from apps.common.database import in_database
from apps.common.errors import Refusal
from apps.sandboxes import sources
from apps.sandboxes.actions import templates
from apps.sandboxes.models import Build, RegistryLogin, Sandbox, TemplateVersion
from apps.sandboxes.states import State
from cubespec.resources import DISK, MEMORY, format_resources
from cubespec.streams import StreamError
from cubespec.templates import BASE, Recipe

TICK_SECONDS = 0.3
RENEWAL_SECONDS = 5
PLACEMENT_SECONDS = 1800
LEAST_FOR_STEPS = {MEMORY: 1 << 30, DISK: 32 << 30}
LOST_SANDBOX = ("disconnected", "paused", "not_running", "unavailable")

log = logging.getLogger(__name__)
stopping = threading.Event()  # Builds are then handed back, since they may take hours.

Config = dict[str, Any]


class _ParentIsBuilding(Exception):
    pass


async def carry_out(build: Build) -> None:
    with contextlib.suppress(Superseded), contextlib.ExitStack() as held:
        folder = held.enter_context(tempfile.TemporaryDirectory(dir=settings.FILE_UPLOAD_TEMP_DIR))
        workshop = Workshop(Path(folder), held)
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


def _conclude(build: Build, work: "asyncio.Task[tuple[str, Config]]") -> None:
    if work.cancelled():
        actions.append_log(build, "==> Interrupted: its builder was stopped\n")
        actions.put_off(build, interrupted=False)
    elif (error := work.exception()) is None:
        actions.succeed(build, *work.result())
    elif isinstance(error, _ParentIsBuilding):
        actions.put_off(build, interrupted=False)
    elif isinstance(error, Interrupted) or (isinstance(error, StreamError) and error.code in LOST_SANDBOX):
        actions.append_log(build, f"==> Interrupted: {error}\n")
        actions.put_off(build, interrupted=True)
    else:
        if not isinstance(error, BuildError | Refusal | StreamError | OSError | Superseded):
            log.error("Cannot build %s", build.version, exc_info=error)
        actions.fail(build, error if isinstance(error, BuildError) else BuildError(str(error)))


class Builder:
    def __init__(self, build: Build, workshop: Workshop) -> None:
        self._build, self._workshop = build, workshop
        self._template, self._recipe = build.version.template, Recipe.model_validate(build.recipe)

    async def run(self) -> tuple[str, Config]:
        root, image, inherited = await self._source()
        config = templates.configured(inherited, self._recipe)
        if self._recipe.has_steps:
            image = await self._built_in(BASE) if image == BASE else image
            image = await self._run_steps(root, image, config)
        if config.get("start"):
            self._workshop.announce("Trying the start command")
            await self._running_sandbox(image, config, {})
        return image, config

    async def _source(self) -> tuple[Root | None, str, Config]:
        recipe, workshop = self._recipe, self._workshop
        if recipe.archive:
            root, config = await pulling.load_archive(workshop, recipe.archive)
        elif recipe.image:
            logins = RegistryLogin.objects.filter(project=self._template.project_id)
            root, config = await pulling.pull(workshop, recipe.image, await in_database(lambda: list(logins)))
        elif not recipe.parent:
            return None, await self._built_in(self._template.name), templates.BUILT_IN_CONFIG
        else:
            parent = await in_database(sources.find_version, self._template.project, recipe.parent, "parent")
            if parent.state == TemplateVersion.State.BUILDING:
                raise _ParentIsBuilding
            if not parent.is_ready:
                raise BuildError(f"Its parent {recipe.parent} could not be built. {parent.message}")
            workshop.announce(f"Starting from {recipe.parent}")
            return None, parent.image, templates.config_of(parent)
        return root, await workshop.pack(root), config

    async def _built_in(self, name: str) -> str:
        """Our own recipes are trusted, and are built on this machine into the cache that all homes share."""
        path = await self._workshop.run(
            sys.executable, "-P", "-m", "cubenode.images", settings.CACHE_FOLDER, name
        )
        return await self._workshop.store(Path(path))

    async def _run_steps(self, root: Root | None, image: str, config: Config) -> str:
        workshop, limits = self._workshop, self._template.limits
        limits = limits | {name: max(limits[name], least) for name, least in LEAST_FOR_STEPS.items()}
        wish = {
            "limits": format_resources(limits),
            "requests": format_resources(dict.fromkeys(limits, 0) | self._template.requests),
        }
        workshop.announce("Starting a sandbox for the steps")
        sandbox = await self._running_sandbox(image, config | {"start": {}}, wish | {"user": "root"})
        await steps.run_steps(workshop, sandbox, self._recipe)
        if root is None:
            await workshop.run(
                "sqfs2tar", await workshop.fetch(image, "source"), output=workshop.folder / "source.tar"
            )
            await workshop.add_layer(root := Root(), workshop.folder / "source.tar")
        await steps.take_changes(workshop, sandbox, root)
        await in_database(actions.remove_sandboxes, self._build)
        return await workshop.pack(root)

    async def _running_sandbox(self, image: str, config: Config, wish: Config) -> Sandbox:
        wish = wish | {"queue_timeout": PLACEMENT_SECONDS}
        sandbox = await in_database(actions.start_sandbox, self._build, image, config, wish)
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
