"""Carries out stages of steps. Only RUN needs a VM; the others change the root in memory."""

import asyncio
import contextlib
import dataclasses
import io
import tarfile
import time
from collections.abc import Iterator, Sequence

from apps.builds import accounts, contexts, copying, secrets
from apps.builds.errors import BuildError
from apps.builds.plan import (
    AddUser,
    Context,
    Copy,
    Image,
    MakeFolder,
    Mount,
    Run,
    SecretMount,
    Source,
    Stage,
    Step,
    Write,
)
from apps.builds.root import Entry, Root
from apps.builds.steps import LOST_SANDBOX
from apps.builds.working_root import WorkingRoot
from apps.common.database import in_database
from cubespec.streams import StreamError

# They do not change what a step makes.
NOT_IN_KEY = {"title", "place", "sdk_name", "is_fresh", "proxies"}


class Stages:
    def __init__(self, working_root: WorkingRoot) -> None:
        self._working_root, self._workspace = working_root, working_root.workspace
        self._built: dict[Stage, tuple[str, ...]] = {}
        self._roots: dict[Context | tuple[str, ...], Root] = {}

    async def build(self, stages: Sequence[Stage]) -> Image:
        """Returns the last."""
        for step in (step for stage in stages for step in stage.steps):
            with self._failures_placed(step):  # So that a file that is missing is told before anything runs.
                for reading in _readings(step):
                    if isinstance(reading.source, Context):
                        await self._select(reading)
        for stage in stages:
            await self._working_root.move_to(self._layers_of(stage.base))
            for step in stage.steps:
                with self._failures_placed(step):
                    await self._take(step)
            self._built[stage] = await self._working_root.image()
        await self._working_root.stop_vm()
        return Image(self._built[stages[-1]], stages[-1].config)

    @contextlib.contextmanager
    def _failures_placed(self, step: Step) -> Iterator[None]:
        try:
            yield
        except (BuildError, StreamError) as error:
            if isinstance(error, StreamError) and error.code in LOST_SANDBOX:
                raise
            failure = BuildError(f"{step.place.capitalize()}: {error}" if step.place else str(error))
            failure.step, failure.output = step.sdk_name, getattr(error, "output", "")
            raise failure from None

    def _layers_of(self, source: Stage | Image) -> tuple[str, ...]:
        return self._built[source] if isinstance(source, Stage) else source.layers

    async def _root_of(self, source: Source) -> Root:
        key = source if isinstance(source, Context) else self._layers_of(source)
        if key not in self._roots:
            self._roots[key] = await (
                contexts.load(self._workspace, key)
                if isinstance(key, Context)
                else self._working_root.store.load(key)
            )
        return self._roots[key]

    async def _select(self, step: Copy) -> copying.Selection:
        selection = copying.select(await self._root_of(step.source), step)
        await self._working_root.store.make_readable(it for _, it in copying.entries_of(selection))
        return selection

    async def _identity(self, step: Step) -> list[object]:
        """All that its result depends on, beside the root that it starts from."""
        own = {name: it for name, it in vars(step).items() if name not in {*NOT_IN_KEY, "source", "mounts"}}
        parts: list[object] = [type(step).__name__, own]
        parts += [vars(it) | {"source": None} for it in step.mounts] if isinstance(step, Run) else []
        for reading in _readings(step):
            if isinstance(reading.source, Context):
                parts.append(await asyncio.to_thread(copying.fingerprint, await self._select(reading)))
            else:
                parts.append(self._layers_of(reading.source))
        return parts

    async def _take(self, step: Step) -> None:
        async def change() -> None:
            if step.title:
                self._workspace.announce(step.title)
            await self._change(await self._working_root.root(), step)

        if isinstance(step, Run) and step.provides and await self._working_root.has_programs(*step.provides):
            return
        is_fresh = step.is_fresh or not self._workspace.build.uses_cache
        if (
            await self._working_root.step(await self._identity(step), change, is_fresh=is_fresh)
            and step.title
        ):
            self._workspace.announce_once(step.title, " (cached)")

    async def _change(self, root: Root, step: Step) -> None:
        await self._working_root.store.make_readable(accounts.files(root))
        match step:
            case Run():
                await self._run(root, step)
            case Copy():
                await copying.Copier(self._workspace, root, step).copy(await self._select(step))
            case Write():
                await contexts.add_files(self._workspace, root, step.files)
            case MakeFolder():
                _make_folder(root, step.path, step.user)
            case AddUser():
                accounts.add(root, step.name, may_sudo=step.may_sudo)

    async def _run(self, root: Root, step: Run) -> None:
        _make_folder(root, step.workdir or "/", step.user)
        mounts = [it for it in step.mounts if not isinstance(it, SecretMount)]
        tops = [await self._top_of(mount) for mount in mounts]
        values, variables = [], dict[str, str]()
        for it in (it for it in step.mounts if isinstance(it, SecretMount)):
            values.append(value := await in_database(secrets.read, self._workspace.build, it.secret))
            variables |= {it.variable: value.decode(errors="surrogateescape")} if it.variable else {}
            if it.path:
                mounts.append(it)
                tops.append(_file_of(it, value))
        vm = await self._working_root.vm()
        for mount, top in zip(mounts, tops, strict=True):
            await vm.mount(mount, top)
        self._workspace.last_output = ""
        await vm.run(dataclasses.replace(step, env=step.env | variables), secrets.Redaction(values))
        await vm.take(root)

    async def _top_of(self, mount: Mount) -> Entry:
        if not (reading := _reading_of(mount)):
            return Entry(mode=mount.mode, uid=mount.uid, gid=mount.gid, modified=int(time.time()))
        ((_, top),) = await self._select(reading)
        return top


def _file_of(mount: Mount, content: bytes) -> Entry:
    entry = Entry(tarfile.REGTYPE, mount.mode, mount.uid, mount.gid, int(time.time()))
    entry.size, entry.open = len(content), lambda: io.BytesIO(content)
    return entry


def _reading_of(mount: Mount) -> Copy | None:
    return Copy(mount.source, [mount.source_path], mount.path, has_wildcards=False) if mount.source else None


def _readings(step: Step) -> list[Copy]:
    """What it takes from a context or from another image."""
    if isinstance(step, Run):
        return list(filter(None, map(_reading_of, step.mounts)))
    return [step] if isinstance(step, Copy) else []


def _make_folder(root: Root, path: str, user: str) -> None:
    if not root.folder(path):
        uid, gid, _ = accounts.look_up(root, user)
        copying.make_folder(root, path, Entry(uid=uid, gid=gid, modified=int(time.time())))
