"""What callers may ask of templates."""

import json
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StrictInt, model_validator

from cubespec.dockerfile import MAX_CHARACTERS, Dockerfile, DockerfileError
from cubespec.fields import (
    AbsolutePath,
    Command,
    Env,
    Input,
    Line,
    Quantities,
    TemplateName,
    TemplateReference,
    Text,
)
from cubespec.images import HOST, validate_image
from cubespec.images import registry_of as registry_of
from cubespec.limits import OverLimit
from cubespec.messages import Digest
from cubespec.patterns import matching
from cubespec.probes import Probe
from cubespec.requests import MAX_PROGRAM_BYTES
from cubespec.signals import parse_signal
from cubespec.sources import KEY, OBJECT_NAME

BASE = "base"
CODE_INTERPRETER = "code-interpreter-v1"
DOCKER = "docker"
BUILT_IN = (BASE, CODE_INTERPRETER, DOCKER)
MAX_FILES = 1000
DEFAULT_TAG = "default"
OWN_STEPS = ("packages", "python_packages", "files", "commands")


def _package(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][^\s\0]{0,500}", name):
        raise ValueError(f"{name[:80]!r} is not the name of a package")
    return name


def _signal(text: str) -> str:
    parse_signal(text)
    return text


SecretValue = Annotated[str, matching(f"^{OBJECT_NAME}(/{KEY})?$", "name a secret as NAME or NAME/KEY")]
Packages = Annotated[list[Annotated[str, AfterValidator(_package)]], Field(max_length=200)]


class RecipeFile(Input):
    path: AbsolutePath
    content: Text | None = None
    upload: Digest | None = Field(
        default=None, description="In place of `content`: what `uploads/` answered."
    )
    mode: Annotated[
        str, matching(r"^[0-7]{3,4}$", "give a mode in octal, such as 644", description="In octal.")
    ] = "644"

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.content is None) == (self.upload is None):
            raise ValueError("give either content or upload")
        return self


class SdkStep(Input):
    """As the E2B SDK's `Template` sends it."""

    type: Literal["COPY", "ENV", "RUN", "USER", "WORKDIR"]
    args: Annotated[list[Text], Field(min_length=1, max_length=2000)]
    upload: Digest | None = Field(default=None, description="For COPY, a tar archive of the files.")
    force: bool = Field(default=False, description="This step and the later ones do not use the cache.")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.type == "COPY" and not (self.upload and len(self.args) >= 2):
            raise ValueError("COPY needs a source, a destination and an upload")
        if self.type == "ENV" and len(self.args) % 2:
            raise ValueError("ENV needs a value for each name")
        return self


class Recipe(Input):
    """What a version is built from. The steps run in the order of these fields, as root, in a sandbox."""

    image: Annotated[str, AfterValidator(validate_image)] | None = Field(
        default=None, description="In a registry."
    )
    archive: Digest | None = Field(default=None, description="An uploaded `docker save` or OCI archive.")
    parent: TemplateReference | None = Field(default=None, description="With no other source, it is `base`.")
    dockerfile: Annotated[Text, Field(min_length=1, max_length=MAX_CHARACTERS)] | None = Field(
        default=None, description="Its text. `files` then go into its context."
    )
    context: Digest | None = Field(default=None, description="An uploaded tar archive, for COPY and ADD.")
    ignore: Annotated[Text, Field(max_length=64 << 10)] | None = Field(
        default=None, description="In place of the context's `.dockerignore`."
    )
    build_args: Env = Field(default_factory=dict, description="For the Dockerfile's ARG.")
    secrets: Annotated[dict[Line, SecretValue], Field(max_length=64)] = Field(
        default_factory=dict,
        description="For the id of each `RUN --mount=type=secret`: `NAME` or `NAME/KEY`.",
    )
    target: Line | None = Field(default=None, description="The stage to build. By default, the last.")
    sdk_steps: Annotated[list[SdkStep], Field(max_length=1000)] | None = Field(
        default=None, description="Set by the E2B SDK's `Template.build`."
    )
    packages: Packages = Field(default_factory=list, description="For apt, apk or dnf.")
    python_packages: Packages = Field(default_factory=list, description="For pip.")
    files: Annotated[list[RecipeFile], Field(max_length=MAX_FILES)] = Field(default_factory=list)
    commands: Annotated[list[Text], Field(max_length=100)] = Field(
        default_factory=list, description="For `sh -c`."
    )

    env: Env = Field(
        default_factory=dict, description="Added to the source's. Each of the next replaces its own."
    )
    user: Line | None = None
    workdir: AbsolutePath | Literal["/"] | None = None
    entrypoint: Command | None = None
    arguments: Command | None = None
    stop_signal: Annotated[str, AfterValidator(_signal)] | None = Field(
        default=None, description="What asks the main command to end, such as `SIGQUIT`."
    )
    start: Command | None = Field(
        default=None, description="Runs before the snapshot, and so in every clone."
    )
    readiness: Probe | None = Field(default=None, description="The snapshot waits until it passes.")
    start_timeout: Annotated[StrictInt, Field(ge=1, le=420, description="In seconds.")] = 300

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(sources := self._given("image", "archive", "parent", "dockerfile")) > 1:
            raise ValueError(f"give only one of {', '.join(sources)}")
        if not self.dockerfile and (
            idle := self._given("context", "ignore", "build_args", "secrets", "target")
        ):
            raise ValueError(f"give {idle[0]} only with a dockerfile")
        if self.dockerfile and (steps := self._given("packages", "python_packages", "commands", "sdk_steps")):
            raise ValueError(f"with a dockerfile, write {steps[0]} as its steps")
        if self.sdk_steps is not None and (steps := self._given("dockerfile", *OWN_STEPS)):
            raise ValueError(f"give only one of sdk_steps, {steps[0]}")
        if len(json.dumps(self.build_args)) > MAX_PROGRAM_BYTES:
            raise OverLimit(f"build_args may hold at most {MAX_PROGRAM_BYTES} bytes")
        if self.dockerfile:
            try:
                self.read_dockerfile()
            except DockerfileError as error:
                raise type(error)(f"dockerfile: {error}") from None
        if self.readiness and not self.start:
            raise ValueError("a readiness probe needs a start command")
        longest = max(self.commands, key=len, default="")
        if (
            len(json.dumps([self.env, self.entrypoint, self.arguments, self.start, longest]))
            > MAX_PROGRAM_BYTES
        ):
            raise OverLimit(f"a command and env together may hold at most {MAX_PROGRAM_BYTES} bytes")
        return self

    def _given(self, *names: str) -> list[str]:
        return [name for name in names if getattr(self, name)]

    def read_dockerfile(self) -> Dockerfile:
        return Dockerfile(self.dockerfile or "", self.build_args, self.target)

    @property
    def has_steps(self) -> bool:
        return bool(self._given("dockerfile", *OWN_STEPS)) or self.sdk_steps is not None

    @property
    def uploads(self) -> set[str]:
        of_steps = [*(file.upload for file in self.files), *(step.upload for step in self.sdk_steps or ())]
        return {digest for digest in (self.archive, self.context, *of_steps) if digest}

    def stored_recipe(self) -> dict[str, Any]:
        return self.model_dump(
            mode="json", by_alias=True, exclude_defaults=True, include=set(Recipe.model_fields)
        )


class NewTemplate(Recipe):
    name: TemplateName
    project: Line | None = Field(default=None, description="By default, the token's.")
    shared: bool = Field(default=False, description="For every project. Only an operator may ask for that.")
    description: Annotated[Text, Field(max_length=1000)] = ""
    accelerator: Literal["kvm", "tcg", ""] = Field(
        default="", description="The one that its nodes must have."
    )
    requests: Quantities | None = Field(default=None, description="By default, those of its parent.")
    limits: Quantities = Field(default_factory=dict, description="Each replaces that of its parent.")


class PoolBounds(Input):
    """Spare clones on each node: as many as it started in the last minute, within these bounds."""

    min: Annotated[StrictInt, Field(ge=0, le=1000)] = 0
    max: Annotated[StrictInt, Field(ge=0, le=1000, description="0 ends the pool.")]

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.min > self.max:
            raise ValueError("min must not be above max")
        return self


class NewRegistryLogin(Input):
    registry: Annotated[
        str,
        matching(
            f"^{HOST}$", "give a host and perhaps a port, such as registry.example.org:5000", max_length=253
        ),
        AfterValidator(str.lower),
    ]
    project: Line | None = Field(default=None, description="By default, the token's.")
    username: Annotated[Line, Field(max_length=253)]
    password: Annotated[Text, Field(min_length=1, max_length=16384)]
