"""Where a sandbox's variables and files come from, if its request does not hold their values."""

import posixpath
import re
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from cubespec.limits import error_for
from cubespec.patterns import matching
from cubespec.placement.base import Spec, advise
from cubespec.quantity import parse_bytes, parse_cpu

MAX_VARIABLES, MAX_FILE_SOURCES = 512, 256
DEFAULT_KEY = "value"  # Of a secret that the E2B SDK made.
OBJECT_NAME = r"[a-z0-9_](?:[a-z0-9_.-]{0,251}[a-z0-9_-])?"  # The E2B SDK's names may have underscores.
KEY = r"[-._A-Za-z0-9]{1,253}"
FIELDS = ("metadata.name", "metadata.namespace", "metadata.uid", "spec.nodeName", "spec.serviceAccountName")
HOST_ADDRESSES, OWN_ADDRESSES = ("status.hostIP", "status.hostIPs"), ("status.podIP", "status.podIPs")
MAPS = ("metadata.labels", "metadata.annotations")
ENTRY = re.compile(r"metadata\.(labels|annotations)\['([^']{1,320})'\]")
VARIABLE_USE = re.compile(r"\$(?:\$|\(([^)]{0,1000})\))")


def _object_name(name: str) -> str:
    if not re.fullmatch(OBJECT_NAME, name):
        raise error_for(name, 253)(
            f"{name[:80]!r} is not a name: use at most 253 of a-z, 0-9, '-', '_' and '.'"
        )
    return name


def _key(key: str) -> str:
    if not re.fullmatch(KEY, key) or key == "." or key.startswith(".."):
        raise error_for(key, 253)(
            "a key has at most 253 letters, digits, '-', '_' and '.', and no '..' at its start"
        )
    return key


def _file_name(name: str) -> str:
    if name.startswith(("/", "..")) or {"", ".", ".."} & set(name.split("/")):
        raise ValueError("must be a relative path without ..")
    return name


def _folder(path: str) -> str:
    if not path.startswith("/") or (path := "/" + posixpath.normpath(path).lstrip("/")) == "/":
        raise ValueError("must be an absolute path other than /")
    return path


ObjectName = Annotated[str, AfterValidator(_object_name)]
Key = Annotated[str, AfterValidator(_key)]
VariableName = Annotated[
    str, matching(r"^[^=\x00]{1,1000}$", "use 1 to 1,000 characters, and no equals sign")
]
FileName = Annotated[str, Field(max_length=253), AfterValidator(_file_name)]


class Reference(NamedTuple):
    """A secret or a config map of the sandbox's project."""

    kind: Literal["Secret", "ConfigMap"]
    name: str

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


class Source(Spec):
    ORIGINS: ClassVar[tuple[str, ...]] = ("secret", "config_map", "field", "resource")
    KNOWN_FIELDS: ClassVar[tuple[str, ...]]

    secret: ObjectName | None = None
    config_map: ObjectName | None = None
    key: Key | None = Field(default=None, description="Of the secret or config map. By default, all.")
    optional: bool = Field(default=False, description="If it is missing, the sandbox starts without it.")
    field: Annotated[str, Field(max_length=400)] | None = Field(
        default=None, description="Of the sandbox, such as `metadata.name`."
    )
    resource: (
        Annotated[
            str,
            matching(
                r"^(limits|requests)\.(cpu|memory|ephemeral-storage)$",
                "give a request or a limit, such as limits.memory",
            ),
        ]
        | None
    ) = Field(default=None, description="Such as `limits.memory`.")
    divisor: Annotated[str, Field(max_length=40)] = Field(default="1", description="The resource's unit.")

    @property
    def reference(self) -> Reference | None:
        if self.secret:
            return Reference("Secret", self.secret)
        return Reference("ConfigMap", self.config_map) if self.config_map else None

    @property
    def takes_all_keys(self) -> bool:
        return bool(self.reference and not self.key)

    @property
    def unit(self) -> int:
        """As resources are counted: in millicores or in bytes."""
        parse = parse_cpu if str(self.resource).endswith("cpu") else parse_bytes
        return parse(self.divisor) or parse("1")

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if sum(getattr(self, it) is not None for it in self.ORIGINS) != 1:
            raise ValueError(f"give one of {', '.join(self.ORIGINS).replace('config_map', 'configMap')}")
        if self.key and not self.reference:
            raise ValueError("give key only with secret or configMap")
        if self.field is not None and self.field not in self.KNOWN_FIELDS and not ENTRY.fullmatch(self.field):
            raise ValueError(f"{self.field[:80]!r} is not known; {advise(self.field, self.KNOWN_FIELDS)}")
        assert self.unit
        return self


class EnvSource(Source):
    """One variable, or one for each key of a secret or a config map."""

    ORIGINS = (*Source.ORIGINS, "value")
    KNOWN_FIELDS = (*FIELDS, *HOST_ADDRESSES, *OWN_ADDRESSES)

    name: VariableName | None = Field(default=None, description="By default, the key.")
    prefix: Annotated[str, matching(r"^[^=\x00]{0,253}$", "use up to 253 characters, and no equals sign")] = (
        Field(default="", description="Comes before each key, if all are taken.")
    )
    value: str | None = Field(default=None, description="`$(NAME)` in it stands for an earlier variable.")

    @model_validator(mode="after")
    def _named(self) -> Self:
        if self.takes_all_keys and self.name:
            raise ValueError("give the key whose value the variable takes, or no name to take all")
        if not (self.reference or self.name):
            raise ValueError("give the variable's name")
        if self.prefix and not self.takes_all_keys:
            raise ValueError("give prefix only when all keys are taken")
        return self


class FileSource(Source):
    """One file, or one for each key. Those with the same `path` share a read-only folder there."""

    KNOWN_FIELDS = (*FIELDS, *MAPS)

    path: Annotated[str, Field(max_length=4096), AfterValidator(_folder)]
    name: FileName | None = Field(
        default=None, description="Of the file in that folder. By default, the key."
    )
    mode: Annotated[
        str, matching(r"^0?[0-7]{3}$", "give a mode in octal, such as 644", description="In octal.")
    ] = "644"
    sub_path: FileName | None = Field(
        default=None, description="Put only this file at `path`. It does not follow later changes."
    )

    @model_validator(mode="after")
    def _named(self) -> Self:
        if self.takes_all_keys and self.name:
            raise ValueError("give the key whose value the file takes, or no name to take all")
        if not (self.reference or self.name):
            raise ValueError("give the file's name")
        return self
