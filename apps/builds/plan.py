"""What every kind of recipe is turned into: stages of steps, with nothing left to substitute."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

Config = dict[str, Any]  # The columns of a version that `actions.templates.CONFIG` names.

# For `$PATH` on an image that sets none. The guest's agent gives its commands the same.
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
EMPTY_CONFIG: Config = {
    "env": {},
    "user": "root",
    "workdir": "/",
    "entrypoint": [],
    "arguments": [],
    "stop_signal": 15,
    "start": {},
    "build_settings": {},
}


class Image(NamedTuple):
    layers: tuple[str, ...]  # The lowest is first.
    config: Config


class Context(NamedTuple):
    """Files that came with the recipe."""

    upload: str | None  # A tar archive.
    files: tuple["File", ...] = ()
    ignore: str | None = ""  # None for its own `.dockerignore`.


class File(NamedTuple):
    path: str
    mode: int
    content: str = ""
    upload: str | None = None


@dataclass(kw_only=True)
class Step:
    title: str = ""  # For the log. One without is not shown.
    place: str = ""  # For a failure, such as `line 5`.
    sdk_name: str = ""  # What the E2B SDK calls it.
    is_fresh: bool = False  # It does not take a result from before its build was asked for.


@dataclass
class Mount:
    path: str
    source: "Source | None" = None  # With none, it begins as an empty folder.
    source_path: str = "/"
    cache: str = ""  # Mounts with this name keep their contents for as long as the VM lasts.
    mode: int = 0o755
    uid: int = 0
    gid: int = 0


@dataclass
class SecretMount(Mount):
    """A file, a variable or both. Its value is read when its step runs, and is not in the cache's key."""

    secret: str = ""  # `NAME` or `NAME/KEY`.
    variable: str = ""


class Command(NamedTuple):
    words: list[str]
    title: str = ""


@dataclass
class Run(Step):
    commands: list[Command]  # What one leaves running lasts until the last has ended.
    env: dict[str, str]
    user: str
    workdir: str  # Blank for the user's home.
    mounts: list[Mount] = field(default_factory=list)
    proxies: dict[str, str] = field(default_factory=dict)  # Variables that do not change the result.
    provides: tuple[str, ...] = ()  # It is left out if the image has all of these programs.


@dataclass
class Copy(Step):
    source: "Source"
    paths: list[str]
    destination: str  # A folder if it ends with a slash. `~` is the home of `user`.
    owner: str = ""  # By default root, or for the files of an image, their own.
    mode: int | None = None
    user: str = "root"
    has_wildcards: bool = True
    follows_links: bool = True  # Only those that `paths` name.
    unpacks: bool = False


@dataclass
class Write(Step):
    files: tuple[File, ...]


@dataclass
class MakeFolder(Step):
    path: str
    user: str = "root"


@dataclass
class AddUser(Step):
    name: str
    may_sudo: bool = False


@dataclass(eq=False)
class Stage:
    base: "Stage | Image"
    config: Config
    steps: list[Step] = field(default_factory=list)


Source = Context | Image | Stage
