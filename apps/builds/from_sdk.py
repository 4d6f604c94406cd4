"""Turns the steps of the E2B SDK's `Template` into ours. They mean what they do at E2B, not in Docker."""

import copy
import itertools
import posixpath
import re
import shlex

from e2b_dockerfile_utils import ShellLex

from apps.builds.errors import BuildError
from apps.builds.from_recipe import INSTALL
from apps.builds.plan import (
    DEFAULT_PATH,
    EMPTY_CONFIG,
    AddUser,
    Command,
    Config,
    Context,
    Copy,
    Image,
    MakeFolder,
    Run,
    Stage,
    Step,
)
from cubespec.dockerfile import octal_mode
from cubespec.requests import MAX_PROGRAM_BYTES
from cubespec.templates import SdkStep

USER = "user"
# The SDK's commands, and its ways to wait for a port, a URL or a process, need these.
PROGRAMS = ("bash", "sudo", "curl", "git", "ss", "pgrep")
PROVISION = f"""
install() ({INSTALL})
sockets=iproute2; ! command -v dnf >/dev/null || sockets=iproute
install bash sudo curl ca-certificates git procps $sockets ||
  echo "Warning: {", ".join(PROGRAMS)} could not all be installed. The build goes on without them."
"""
# dockerd allows a containerd of its own 15 seconds to start, which is too few on a busy node.
DOCKER_DAEMON = (
    "containerd & until [ -S /run/containerd/containerd.sock ]; do kill -0 $! || exit; sleep 0.5; done; "
    "exec dockerd"
)
START_DOCKER = f"sudo -n sh -c {shlex.quote(DOCKER_DAEMON)} >/tmp/dockerd.log 2>&1 &"
_WILDCARD = re.compile(r"[*?\[{]")


def in_shell(command: str) -> list[str]:
    """A login shell of bash, where the image has one."""
    return [
        "/bin/sh",
        "-c",
        'command -v bash >/dev/null && exec bash -l -c "$0"; exec sh -l -c "$0"',
        command,
    ]


def plan(given: list[SdkStep], base: Image, *, is_template: bool) -> Stage:
    stage = Stage(base, copy.deepcopy(EMPTY_CONFIG | base.config))
    if not is_template:
        stage.config |= {"user": USER, "workdir": ""}
        stage.steps += _provisioning(stage.config)
    is_fresh = False
    for number, one in enumerate(given, 1):
        is_fresh |= one.force
        try:
            steps = _steps(one, stage.config)
        except ValueError as error:
            failure = BuildError(f"Step {number}: {str(error)[:500]}")
            failure.step = str(number)
            raise failure from None
        for step in steps:
            step.place, step.sdk_name, step.is_fresh = f"step {number}", str(number), is_fresh
            step.title = f"[{number}/{len(given)}] {one.type} {' '.join(' '.join(one.args).split())[:300]}"
        stage.steps += steps
    stage.config["build_settings"] = {"user": stage.config["user"]}
    return stage


def _provisioning(config: Config) -> list[Step]:
    title = f"Installing {', '.join(PROGRAMS)}, where they are missing"
    steps = [
        Run(
            [Command(["/bin/sh", "-c", PROVISION])],
            config["env"],
            "root",
            "/",
            provides=PROGRAMS,
            title=title,
        ),
        AddUser(USER, may_sudo=True),
    ]
    for step in steps:
        step.sdk_name = "base"
    return steps


def _absolute(path: str, config: Config) -> str:
    joined = posixpath.join(config["workdir"] or "~", path)
    return posixpath.normpath(joined) + "/" * (posixpath.basename(joined) in ("", ".", ".."))


def _steps(step: SdkStep, config: Config) -> list[Step]:
    first, second, third, fourth = [*step.args, "", "", ""][:4]
    match step.type:
        case "RUN":
            return [
                Run([Command(in_shell(first))], config["env"], second or config["user"], config["workdir"])
            ]
        case "COPY":
            # The archive holds only what matched, so the folder before the first wildcard is copied.
            fixed = "/".join(itertools.takewhile(lambda it: not _WILDCARD.search(it), first.split("/")))
            destination, mode = _absolute(second, config), octal_mode(fourth) if fourth else None
            source, user = Context(step.upload), config["user"]
            return [
                Copy(
                    source,
                    [fixed],
                    destination,
                    third or user,
                    mode,
                    user,
                    has_wildcards=False,
                    follows_links=False,
                )
            ]
        case "ENV":
            lexer = ShellLex(
                "\\",
                env={"PATH": DEFAULT_PATH} | config["env"],
                skip_unset_env=False,
                skip_process_quotes=True,
                raw_escapes=True,
            )
            values = {
                name: lexer.process_word(it) for name, it in zip(step.args[::2], step.args[1::2], strict=True)
            }
            config["env"] = config["env"] | values
            if any(not name or "=" in name for name in values):
                raise ValueError("a variable needs a name, without =")
            if len(str(config["env"])) > MAX_PROGRAM_BYTES:
                raise ValueError(f"the variables may hold at most {MAX_PROGRAM_BYTES:,} bytes")
            return []
        case "USER":
            config["user"] = first
            return [AddUser(first, may_sudo=second == "true")]
        case "WORKDIR":
            config["workdir"] = posixpath.normpath(posixpath.join("/", config["workdir"], first))
            return [MakeFolder(config["workdir"], config["user"])]


def with_docker_daemon(config: Config) -> Config:
    """At E2B systemd starts it, so the SDK's templates do not."""
    if not (start := config.get("start")):
        ready = {"exec": {"command": ["sudo", "-n", "docker", "version"]}, "timeoutSeconds": 30}
        start = {"command": ["/bin/sh", "-c", START_DOCKER], "readiness": ready, "timeout": 300}
    elif "dockerd" not in " ".join(start["command"]):
        start = start | {"command": ["/bin/sh", "-c", f'{START_DOCKER} exec "$@"', "sh", *start["command"]]}
    return config | {"start": start}
