"""OCI images, from registries and archives, through skopeo."""

import asyncio
import base64
import contextlib
import functools
import hashlib
import itertools
import json
import re
import shutil
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from django.conf import settings
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from apps.builds import cache
from apps.builds.contexts import UNREADABLE
from apps.builds.errors import BuildError, PullError
from apps.builds.plan import Image
from apps.builds.root import MAX_BYTES, Member
from apps.builds.working_root import WorkingRoot
from apps.builds.workspace import Workspace
from apps.sandboxes.models import RegistryLogin
from cubespec.fields import Text
from cubespec.images import registry_of
from cubespec.signals import parse_signal

MAX_JSON = 4 << 20
RETRY_SECONDS = (1, 3, 9)
MAX_PARTS = 4000  # Of an archive. Whatever follows them is no part of its image.
_OCI_FILE = re.compile(r"oci-layout|index\.json|blobs/sha256/[0-9a-f]{64}")
_LOOPBACK = re.compile(r"(localhost|127(\.[0-9]+){3})(:[0-9]+)?")


class _Descriptor(BaseModel):
    digest: str = Field(pattern=r"^sha256:[0-9a-f]{64}$")


class _Manifest(BaseModel):
    config: _Descriptor
    layers: list[_Descriptor] = Field(max_length=500)


class _Settings(BaseModel):
    Env: list[Text] | None = None
    User: Text | None = Field(default=None, max_length=4096)
    WorkingDir: Text | None = Field(default=None, max_length=4096)
    Entrypoint: list[Text] | None = None
    Cmd: list[Text] | None = None
    Shell: list[Text] | None = None
    OnBuild: list[str] | None = None
    StopSignal: Annotated[int, BeforeValidator(lambda given: parse_signal(str(given or 15)))] = 15
    Volumes: dict[Annotated[Text, Field(max_length=4096)], Any] | None = Field(default=None, max_length=1000)


class _Config(BaseModel):
    architecture: str = "amd64"
    os: str = "linux"
    config: _Settings | None = None


def full_reference(reference: str) -> str:
    """A mirror has official images under `library/`. skopeo takes a tag or a digest, not both."""
    if settings.DEFAULT_REGISTRY and not registry_of(reference):
        reference = f"{settings.DEFAULT_REGISTRY}/{'' if '/' in reference else 'library/'}{reference}"
    return re.sub(r":[\w.-]+@", "@", reference)


def registry_for(reference: str) -> str:
    """The name under which a login for it is kept."""
    return registry_of(full_reference(reference)) or "docker.io"


async def pull(
    working_root: WorkingRoot, given: str, logins: list[RegistryLogin], *, looks_up: bool
) -> Image:
    """With `looks_up`, the registry is asked what the tag stands for now. A cached image is not pulled."""
    workspace, registry = working_root.workspace, registry_of(reference := full_reference(given))
    if settings.ALLOWED_REGISTRIES and registry not in settings.ALLOWED_REGISTRIES:
        raise BuildError(f"Images may come only from {', '.join(settings.ALLOWED_REGISTRIES)}.")
    is_plain = bool(_LOOPBACK.fullmatch(registry)) or registry in settings.INSECURE_REGISTRIES

    async def look_up() -> Image:
        workspace.announce(f"Pulling {reference}")
        manifest, flags = workspace.new_path(), ["--raw", *["--tls-verify=false"] * is_plain]
        with _as_pull_error(reference):
            await _skopeo(workspace, logins, "inspect", *flags, f"docker://{reference}", output=manifest)
        digest = f"sha256:{hashlib.sha256(manifest.read_bytes()).hexdigest()}"
        pinned = re.sub(r"(:[\w.-]+|@.*)?$", f"@{digest}", reference, count=1)
        image, was_cached = await cache.once(
            workspace, cache.key_of("manifest", digest), lambda: fetch(pinned)
        )
        workspace.write(f"It is {digest}{', which is cached' * was_cached}\n")
        return image

    async def fetch(pinned: str) -> Image:
        with _as_pull_error(reference):
            folder = await _copy_with_retries(workspace, f"docker://{pinned}", logins, is_plain)
        return await _unpack(working_root, folder)

    is_fresh = looks_up and "@" not in reference
    image, was_cached = await cache.once(
        workspace, cache.key_of("tag", reference), look_up, is_fresh=is_fresh
    )
    if was_cached:
        workspace.announce_once(f"Pulling {reference}", " (cached)")
    return image


@contextlib.contextmanager
def _as_pull_error(reference: str) -> Iterator[None]:
    try:
        yield
    except BuildError as error:
        raise PullError(f"Cannot pull {reference}: {error}") from None


async def _copy_with_retries(
    workspace: Workspace, source: str, logins: list[RegistryLogin], is_plain: bool
) -> Path:
    """The registry has just given the manifest, so a failure now is likely to pass."""
    flags = ["--src-tls-verify=false"] * is_plain
    for seconds in RETRY_SECONDS:
        with contextlib.suppress(BuildError):
            return await _copy(workspace, source, logins, *flags)
        workspace.write(f"Trying again in {seconds} s\n")
        await asyncio.sleep(seconds)
    return await _copy(workspace, source, logins, *flags)


async def load_archive(working_root: WorkingRoot, digest: str) -> Image:
    async def read() -> Image:
        workspace.announce("Reading the archive")
        archive = await workspace.fetch(digest)
        try:
            source = await asyncio.to_thread(_open_archive, archive)
        except UNREADABLE as error:
            raise BuildError(
                f"The archive is no sound tar file, plain or with gzip, bzip2 or xz: {error}"
            ) from None
        return await _unpack(working_root, await _copy(workspace, source, []))

    workspace = working_root.workspace
    image, was_cached = await cache.once(workspace, cache.key_of("archive", digest), read)
    if was_cached:
        workspace.announce_once("Reading the archive", " (cached)")
    return image


def _open_archive(archive: Path) -> str:
    """Returns skopeo's name for it. skopeo would unpack all of an OCI archive, so we pick its files.

    It cannot read every compressed `docker save`, so it gets a plain copy of one.
    """
    with tarfile.open(archive, tarinfo=Member) as tar:
        parts = list(itertools.islice(tar, MAX_PARTS))
        members = {it.name.removeprefix("./"): it for it in parts if it.isreg()}
        if sum(it.size for it in parts if it.isreg()) > MAX_BYTES:
            raise BuildError(f"An archive may hold at most {MAX_BYTES >> 30} GiB.")
        if "manifest.json" in members:
            with tarfile.open(archive.with_name("plain.tar"), "w") as plain:
                for member in parts:
                    if member.isreg() or member.issym():  # Docker links the layers that repeat.
                        plain.addfile(member, tar.extractfile(member) if member.isreg() else None)
            return "docker-archive:plain.tar"
        if "index.json" not in members:
            raise BuildError(
                "The archive has no manifest.json or index.json. Use `docker save`, not `docker export`."
            )
        (layout := archive.with_name("layout") / "blobs/sha256").mkdir(parents=True)
        for name, member in members.items():
            if _OCI_FILE.fullmatch(name) and (content := tar.extractfile(member)):
                with (layout.parents[1] / name).open("wb") as file:
                    shutil.copyfileobj(content, file, 1 << 20)
    return "oci:layout"


async def _skopeo(
    workspace: Workspace, logins: list[RegistryLogin], verb: str, *words: str, output: Path | None = None
) -> None:
    """The file of logins is always named, or skopeo would lend a project those of this machine's user."""
    auths = {
        it.registry: {"auth": base64.b64encode(f"{it.username}:{it.password}".encode()).decode()}
        for it in logins
    }
    (workspace.folder / "logins.json").write_text(json.dumps({"auths": auths}))
    env = ["env", f"HOME={workspace.folder}", "DOCKER_CONFIG="]
    common = ["--override-os=linux", "--override-arch=amd64", f"--tmpdir={workspace.folder}"]
    try:
        await workspace.run(*env, "skopeo", *common, verb, "--authfile=logins.json", *words, output=output)
    except BuildError as error:
        raise BuildError(re.sub(r'^time=.* msg="(.*)"$', r"\1", str(error)).replace('\\"', '"')) from None


async def _copy(workspace: Workspace, source: str, logins: list[RegistryLogin], *flags: str) -> Path:
    folder, own = workspace.new_path(), ["--dest-decompress", "--remove-signatures", *flags]
    await _skopeo(workspace, logins, "copy", *own, source, f"dir:{folder.name}")
    return folder


async def _unpack(working_root: WorkingRoot, folder: Path) -> Image:
    """Each layer of the image becomes one of ours, so images that share layers share them here too."""

    def path_of(descriptor: _Descriptor) -> Path:
        return folder / descriptor.digest.removeprefix("sha256:")

    async def add_layer(layer: _Descriptor) -> None:
        await working_root.workspace.add_layer(await working_root.root(), path_of(layer))

    async def make_volumes() -> None:
        for path in own.Volumes or ():
            (await working_root.root()).make_folder(path)

    try:
        manifest = _Manifest.model_validate_json((folder / "manifest.json").read_bytes())
        with path_of(manifest.config).open("rb") as file:
            image = _Config.model_validate_json(file.read(MAX_JSON))
    except ValidationError as error:
        problem = error.errors()[0]
        raise BuildError(
            f"The image is malformed: {'.'.join(map(str, problem['loc']))}: {problem['msg']}"
        ) from None
    if (image.os, image.architecture) != ("linux", "amd64"):
        raise BuildError(f"The image is for {image.os[:20]}/{image.architecture[:20]}, not linux/amd64.")
    own = image.config or _Settings()
    await working_root.move_to(())
    for layer in manifest.layers:
        await working_root.step(["layer", layer.digest], functools.partial(add_layer, layer), waits=False)
    if own.Volumes:
        await working_root.step(["volumes", list(own.Volumes)], make_volumes, waits=False)
    build_settings = {"user": own.User, "shell": own.Shell, "has_triggers": bool(own.OnBuild)}
    config = {
        "env": {name: value for name, _, value in (it.partition("=") for it in own.Env or ()) if name},
        "user": own.User or "root",
        "workdir": "/" + (own.WorkingDir or "").lstrip("/"),
        "entrypoint": [] if own.Entrypoint == [""] else own.Entrypoint or [],
        "arguments": own.Cmd or [],
        "stop_signal": own.StopSignal,
        "start": {},
        "build_settings": {name: value for name, value in build_settings.items() if value},
    }
    return Image(await working_root.image(), config)
