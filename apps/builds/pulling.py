"""OCI images, from registries and archives, through skopeo."""

import asyncio
import base64
import itertools
import json
import re
import shutil
import tarfile
import zlib
from pathlib import Path
from typing import Annotated, Any

from django.conf import settings
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from apps.builds.errors import BuildError, PullError
from apps.builds.root import MAX_BYTES, Member, Root
from apps.builds.workshop import Workshop
from apps.sandboxes.models import RegistryLogin
from cubespec.requests import Text
from cubespec.signals import parse_signal
from cubespec.templates import registry_of

MAX_JSON = 4 << 20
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
    StopSignal: Annotated[int, BeforeValidator(lambda given: parse_signal(str(given or 15)))] = 15
    Volumes: dict[Annotated[Text, Field(max_length=4096)], Any] | None = Field(default=None, max_length=1000)


class _Config(BaseModel):
    architecture: str = "amd64"
    os: str = "linux"
    config: _Settings | None = None


def full_reference(reference: str) -> str:
    """skopeo takes a tag or a digest, not both."""
    if settings.DEFAULT_REGISTRY and not registry_of(reference):
        reference = f"{settings.DEFAULT_REGISTRY}/{reference}"
    return re.sub(r":[\w.-]+@", "@", reference)


async def pull(
    workshop: Workshop, reference: str, logins: list[RegistryLogin]
) -> tuple[Root, dict[str, Any]]:
    registry = registry_of(reference := full_reference(reference))
    if settings.ALLOWED_REGISTRIES and registry not in settings.ALLOWED_REGISTRIES:
        raise BuildError(f"Images may come only from {', '.join(settings.ALLOWED_REGISTRIES)}.")
    workshop.announce(f"Pulling {reference}")
    plain = _LOOPBACK.fullmatch(registry) or registry in settings.INSECURE_REGISTRIES
    try:
        await _copy(workshop, f"docker://{reference}", logins, *["--src-tls-verify=false"] * bool(plain))
    except BuildError as error:
        raise PullError(f"Cannot pull {reference}: {error}") from None
    return await _unpack(workshop)


async def load_archive(workshop: Workshop, digest: str) -> tuple[Root, dict[str, Any]]:
    workshop.announce("Reading the archive")
    archive = await workshop.fetch(digest, "archive")
    try:
        source = await asyncio.to_thread(_open_archive, archive)
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        raise BuildError(
            f"The archive is no sound tar file, plain or with gzip, bzip2 or xz: {error}"
        ) from None
    await _copy(workshop, source, [])
    return await _unpack(workshop)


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


async def _copy(workshop: Workshop, source: str, logins: list[RegistryLogin], *flags: str) -> None:
    """The file of logins is always named, or skopeo would lend a project those of this machine's user."""
    auths = {
        it.registry: {"auth": base64.b64encode(f"{it.username}:{it.password}".encode()).decode()}
        for it in logins
    }
    (workshop.folder / "logins.json").write_text(json.dumps({"auths": auths}))
    common = ["--override-os=linux", "--override-arch=amd64", f"--tmpdir={workshop.folder}"]
    own = ["--authfile=logins.json", "--dest-decompress", "--remove-signatures", *flags]
    try:
        await workshop.run(
            "env",
            f"HOME={workshop.folder}",
            "DOCKER_CONFIG=",
            "skopeo",
            *common,
            "copy",
            *own,
            source,
            "dir:image",
        )
    except BuildError as error:
        raise BuildError(re.sub(r'^time=.* msg="(.*)"$', r"\1", str(error)).replace('\\"', '"')) from None


async def _unpack(workshop: Workshop) -> tuple[Root, dict[str, Any]]:
    def path_of(descriptor: _Descriptor) -> Path:
        return workshop.folder / "image" / descriptor.digest.removeprefix("sha256:")

    try:
        manifest = _Manifest.model_validate_json((workshop.folder / "image/manifest.json").read_bytes())
        with path_of(manifest.config).open("rb") as file:
            image = _Config.model_validate_json(file.read(MAX_JSON))
    except ValidationError as error:
        problem = error.errors()[0]
        raise BuildError(
            f"The image is malformed: {'.'.join(map(str, problem['loc']))}: {problem['msg']}"
        ) from None
    if (image.os, image.architecture) != ("linux", "amd64"):
        raise BuildError(f"The image is for {image.os[:20]}/{image.architecture[:20]}, not linux/amd64.")
    root, own = Root(), image.config or _Settings()
    for layer in manifest.layers:
        await workshop.add_layer(root, path_of(layer))
    for folder in own.Volumes or ():
        root.make_folder(folder)
    return root, {
        "env": {name: value for name, _, value in (it.partition("=") for it in own.Env or ()) if name},
        "user": own.User or "root",
        "workdir": "/" + (own.WorkingDir or "").lstrip("/"),
        "entrypoint": [] if own.Entrypoint == [""] else own.Entrypoint or [],
        "arguments": own.Cmd or [],
        "stop_signal": own.StopSignal,
        "start": {},
    }
