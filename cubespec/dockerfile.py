"""Reads a Dockerfile into the stages that its target needs, and refuses what cannot be built here."""

import contextlib
import csv
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from e2b_dockerfile_utils import DockerfileInstruction, DockerfileSyntaxError, ShellLex, parse_dockerfile_ast

from cubespec.images import validate_image
from cubespec.limits import OverLimit
from cubespec.placement.base import advise
from cubespec.requests import MAX_PROGRAM_BYTES

MAX_CHARACTERS = 512 << 10
MAX_INSTRUCTIONS = 1000
SCRATCH = "scratch"
PLATFORM = "linux/amd64"
PLATFORM_ARGS = {
    f"{side}{name}": value
    for side in ("BUILD", "TARGET")
    for name, value in {"PLATFORM": PLATFORM, "OS": "linux", "ARCH": "amd64", "VARIANT": ""}.items()
}
# Every RUN gets these, with no ARG.
PROXY_ARGS = {
    spell(f"{name}_proxy")
    for name in ("http", "https", "ftp", "no", "all")
    for spell in (str.lower, str.upper)
}
FLAGS = {
    "FROM": {"platform"},
    "RUN": {"mount", "network", "security"},
    "COPY": {"from", "chown", "chmod", "link"},
    "ADD": {"chown", "chmod", "link"},
    "HEALTHCHECK": {"interval", "timeout", "start-period", "start-interval", "retries"},
}
MOUNT_OPTIONS = {"type", "target", "source", "from", "id", "mode", "uid", "gid"}
SECRET_OPTIONS = {"type", "id", "target", "env", "required", "mode", "uid", "gid"}
UNNEEDED_MOUNT_OPTIONS = {"sharing", "size", "ro", "readonly", "rw", "readwrite"}
MOUNT_ALIASES = {"dst": "target", "destination": "target", "src": "source"}
WITHOUT_EFFECT = {
    "EXPOSE": "every port can be reached through the proxy",
    "HEALTHCHECK": "give the sandbox a probe instead",
    "LABEL": "a template has no labels",
    "MAINTAINER": "a template has no labels",
    "ONBUILD": "a template keeps no triggers",
    "VOLUME": "it only makes the folder",
}
_SYNTAX = re.compile(r"\ufeff?(?:#[ \t]*\w+[ \t]*=.*\n)*?#[ \t]*syntax[ \t]*=[ \t]*(\S+)", re.IGNORECASE)
_STANDARD_SYNTAX = re.compile(r"(.*/)?docker/dockerfile(-upstream)?([:@].*)?")
_REMOTE = re.compile(r"(https?|git|ssh)://|git@")

Instruction = DockerfileInstruction


class DockerfileError(ValueError):
    pass


class DockerfileTooLarge(DockerfileError, OverLimit):
    pass


@dataclass(eq=False)
class Stage:
    line: int
    name: str
    base: "Stage | str"  # A stage, `scratch`, or the name of a template or an image.
    instructions: list[Instruction] = field(default_factory=list)
    # What each `--from` or `from=` of its instructions stands for.
    sources: dict[str, "Stage | str"] = field(default_factory=dict)


@contextlib.contextmanager
def at_line(line: int) -> Iterator[None]:
    """Gives a ValueError its line."""
    try:
        yield
    except DockerfileError:
        raise
    except ValueError as error:
        fault = DockerfileTooLarge if isinstance(error, OverLimit) else DockerfileError
        raise fault(f"line {line}: {str(error)[:500]}") from None


def flags_of(instruction: Instruction) -> dict[str, str]:
    return {name: value for name, _, value in (it[2:].partition("=") for it in instruction.flags)}


def mounts_of(instruction: Instruction) -> list[dict[str, str]]:
    """The options of each `--mount`."""
    given = [it.removeprefix("--mount=") for it in instruction.flags if it.startswith("--mount=")]
    pairs = ([option.partition("=") for option in row] for row in csv.reader(given))
    return [
        {"type": "bind"} | {MOUNT_ALIASES.get(key.lower(), key.lower()): value for key, _, value in row}
        for row in pairs
    ]


def check_local(source: str) -> str:
    if _REMOTE.match(source):
        raise ValueError(f"{source[:200]} cannot be fetched by ADD. Fetch it in a RUN step, with curl or git")
    return source


def octal_mode(text: str) -> int:
    if not re.fullmatch("0?[0-7]{1,4}", text):
        raise ValueError(f"the mode {text!r} is not supported. Write it in octal, such as 755")
    return int(text, 8)


class Dockerfile:
    def __init__(self, text: str, build_args: Mapping[str, str], target: str | None = None) -> None:
        self.build_args, self.global_args = build_args, dict(PLATFORM_ARGS)
        instructions, self._escape = _parse(text)
        every = self._split(instructions)
        named = {stage.name: stage for stage in every if stage.name}
        if target and target.lower() not in named:
            advice = advise(target, named) if named else "it names none with AS"
            raise DockerfileError(f"it has no stage {target!r}; {advice}")
        self.stages: list[Stage] = []  # Each follows those that it needs, and the target is last.
        self._add_needed(named[target.lower()] if target else every[-1], every, [])
        declared = {it.partition("=")[0] for one in instructions if one.name == "ARG" for it in one.args}
        self.warnings = [
            f"line {it.start_line}: {it.name} has no effect: {WITHOUT_EFFECT[it.name]}"
            for stage in self.stages
            for it in stage.instructions
            if it.name in WITHOUT_EFFECT
        ] + [
            f"no ARG takes the build argument {it}"
            for it in sorted(build_args.keys() - declared - PROXY_ARGS)
        ]

    @property
    def outside_names(self) -> list[str]:
        """The templates and images that it names."""
        used = (it for stage in self.stages for it in (stage.base, *stage.sources.values()))
        return list(dict.fromkeys(it for it in used if isinstance(it, str) and it != SCRATCH))

    def expand(self, word: str, variables: Mapping[str, str], *, keep_quotes: bool = False) -> str:
        lexer = ShellLex(self._escape, env=variables, skip_unset_env=False, skip_process_quotes=keep_quotes)
        if len(expanded := lexer.process_word(word)) > MAX_CHARACTERS:
            raise OverLimit(f"a value may hold at most {MAX_CHARACTERS:,} characters")
        return expanded

    def declare(self, instruction: Instruction, variables: Mapping[str, str]) -> dict[str, str]:
        """The values that an ARG sets."""
        values: dict[str, str] = {}
        for name, has_default, default in (it.partition("=") for it in instruction.args):
            if name in self.build_args:
                values[name] = self.build_args[name]
            elif has_default:
                values[name] = self.expand(default, {**variables, **values})
            elif name in self.global_args:
                values[name] = self.global_args[name]
        return values

    def _split(self, instructions: list[Instruction]) -> list[Stage]:
        stages: list[Stage] = []
        for instruction in instructions:
            with at_line(instruction.start_line):
                if instruction.name == "FROM":
                    stages.append(self._begin(instruction, stages))
                elif stages:
                    stages[-1].instructions.append(instruction)
                elif instruction.name == "ARG":
                    self.global_args |= self.declare(instruction, self.global_args)
                else:
                    raise ValueError(f"{instruction.name} comes before the first FROM")
        if not stages:
            raise DockerfileError("it has no FROM")
        return stages

    def _begin(self, instruction: Instruction, earlier: list[Stage]) -> Stage:
        _check_flags(instruction)
        words, named = instruction.args, {stage.name: stage for stage in earlier if stage.name}
        if len(words) != 1 and not (len(words) == 3 and words[1].upper() == "AS"):
            raise ValueError("write FROM IMAGE, or FROM IMAGE AS NAME")
        if (name := "".join(words[2:]).lower()) in named:
            raise ValueError(f"there already is a stage named {name}")
        base = self.expand(words[0], self.global_args)
        stage = Stage(instruction.start_line, name, named.get(base.lower(), base))
        stage.instructions.append(instruction)
        return stage

    def _add_needed(self, stage: Stage, every: list[Stage], path: list[Stage]) -> None:
        """Only these are checked, as a stage that is not built changes nothing."""
        if stage in self.stages:
            return
        if stage in path or len(path) > 100:
            raise DockerfileError(f"line {stage.line}: this stage needs itself, or over 100 others in a row")
        known: dict[str, Stage] = {key: it for n, it in enumerate(every) for key in (str(n), it.name) if key}
        for instruction in stage.instructions:
            with at_line(instruction.start_line):
                self._check(instruction, stage)
                for given in (it.get("from") for it in (flags_of(instruction), *mounts_of(instruction))):
                    if given:
                        name = self.expand(given, self.global_args)
                        stage.sources[given] = known.get(name.lower()) or validate_image(name)
        for needed in (stage.base, *stage.sources.values()):
            if isinstance(needed, Stage):
                self._add_needed(needed, every, [*path, stage])
        self.stages.append(stage)

    def _check(self, instruction: Instruction, stage: Stage) -> None:
        _check_flags(instruction)
        name, words, flags = instruction.name, instruction.args, flags_of(instruction)
        if not words and name not in ("CMD", "ENTRYPOINT", "ONBUILD"):
            raise ValueError(f"{name} needs an argument")
        if name == "FROM":
            self._check_base(stage, flags)
        elif name == "RUN":
            _check_run(instruction)
        elif name == "SHELL" and not instruction.json:
            raise ValueError('write SHELL as a JSON list, such as ["bash", "-c"]')
        elif name in ("COPY", "ADD"):
            if len(words) < 2:
                raise ValueError(f"{name} needs a source and a destination")
            for word in words if name == "ADD" else ():
                check_local(word)
            if "$" not in flags.get("chmod", "$"):
                octal_mode(flags["chmod"])

    def _check_base(self, stage: Stage, flags: dict[str, str]) -> None:
        platform = self.expand(flags.get("platform", PLATFORM), self.global_args) or PLATFORM
        if not re.fullmatch(r"linux|(linux/)?(amd64|x86_64)(/v[0-9])?", platform):
            raise ValueError(f"only {PLATFORM} can be built, not {platform}")
        if isinstance(stage.base, str):
            validate_image(stage.base)
        elif trigger := next((it for it in stage.base.instructions if it.name == "ONBUILD"), None):
            raise ValueError(f"the ONBUILD of line {trigger.start_line} is not supported. Move its step here")


def _parse(text: str) -> tuple[list[Instruction], str]:
    if (syntax := _SYNTAX.match(text)) and not _STANDARD_SYNTAX.fullmatch(syntax[1]):
        line = syntax[0].count("\n") + 1
        raise DockerfileError(f"line {line}: only the standard syntax is supported, not {syntax[1][:200]}")
    try:
        # A script in a heredoc would not run with carriage returns.
        parsed = parse_dockerfile_ast(text.replace("\r\n", "\n"))
    except DockerfileSyntaxError as error:
        raise DockerfileError(str(error).removeprefix("Dockerfile parse error on ")[:500]) from None
    except RecursionError:
        raise DockerfileError("it has a list that is nested too deeply") from None
    if len(parsed.instructions) > MAX_INSTRUCTIONS:
        raise DockerfileTooLarge(f"it may have at most {MAX_INSTRUCTIONS:,} instructions")
    return parsed.instructions, parsed.escape_token


def _check_flags(instruction: Instruction) -> None:
    if unknown := flags_of(instruction).keys() - FLAGS.get(instruction.name, set()):
        raise ValueError(f"{instruction.name} --{min(unknown)} is not supported")


def _check_run(instruction: Instruction) -> None:
    if (network := flags_of(instruction).get("network", "default")) not in ("default", "host"):
        raise ValueError(f"RUN --network={network} is not supported")
    if len(json.dumps([instruction.args, *(it.content for it in instruction.heredocs)])) > MAX_PROGRAM_BYTES:
        raise OverLimit(f"a command may hold at most {MAX_PROGRAM_BYTES:,} bytes. COPY it as a script")
    for mount in mounts_of(instruction):
        is_secret = mount["type"] == "secret"
        if mount["type"] not in ("bind", "cache", "tmpfs", "secret"):
            raise ValueError(f"a mount of type {mount['type']} is not supported")
        if unknown := mount.keys() - (
            SECRET_OPTIONS if is_secret else MOUNT_OPTIONS | UNNEEDED_MOUNT_OPTIONS
        ):
            raise ValueError(f"a mount's option {min(unknown)} is not supported")
        if not (mount.get("target") or (is_secret and mount.get("id"))):
            raise ValueError("a secret needs an id or a target" if is_secret else "a mount needs a target")
