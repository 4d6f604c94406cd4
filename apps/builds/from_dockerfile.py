"""Turns a Dockerfile into stages of steps."""

import copy
import json
import posixpath
from collections.abc import Mapping

from e2b_dockerfile_utils import DockerfileHeredoc, chomp_heredoc_content, parse_heredoc

from apps.builds.errors import BuildError
from apps.builds.plan import (
    DEFAULT_PATH,
    EMPTY_CONFIG,
    Command,
    Context,
    Copy,
    File,
    Image,
    MakeFolder,
    Mount,
    Run,
    SecretMount,
    Source,
    Stage,
    Step,
)
from cubespec import dockerfile
from cubespec.dockerfile import Dockerfile, DockerfileError, Instruction, at_line, flags_of, octal_mode
from cubespec.requests import MAX_PROGRAM_BYTES
from cubespec.signals import parse_signal

DEFAULT_SHELL = ["/bin/sh", "-c"]
DEFAULT_MODES = {"tmpfs": "1777", "secret": "400"}
SCRIPTS = "/dev/pipes"  # Where Docker puts a heredoc that begins with `#!`.


def plan(
    file: Dockerfile, images: Mapping[str, Image], context: Context, secrets: Mapping[str, str] | None = None
) -> list[Stage]:
    """The target is last. `images` has those that the file names."""
    planned: dict[dockerfile.Stage, _Planner] = {}

    def source(named: dockerfile.Stage | str) -> Stage | Image:
        if isinstance(named, str):
            return Image((), EMPTY_CONFIG) if named == dockerfile.SCRATCH else images[named]
        return planned[named].stage

    try:
        for stage in file.stages:
            sources = {"": context} | {name: source(it) for name, it in stage.sources.items()}
            inherited = {} if isinstance(stage.base, str) else planned[stage.base].args
            planned[stage] = planner = _Planner(file, source(stage.base), sources, dict(inherited))
            planner.secrets = secrets or {}
            for instruction in stage.instructions:
                with at_line(instruction.start_line):
                    planner.add(instruction)
    except DockerfileError as error:
        raise BuildError(f"Dockerfile, {error}") from None
    return [it.stage for it in planned.values()]


class _Planner:
    def __init__(
        self, file: Dockerfile, base: Stage | Image, sources: Mapping[str, Source], args: dict[str, str]
    ) -> None:
        self._file, self._sources, self.args = file, sources, args
        self.stage = Stage(base, copy.deepcopy(EMPTY_CONFIG | base.config))
        self._config, self._settings = self.stage.config, self.stage.config["build_settings"]
        self._has_own_command = False
        self.secrets: Mapping[str, str] = {}

    @property
    def _env(self) -> dict[str, str]:
        return {**self.args, **self._config["env"]}

    @property
    def _user(self) -> str:
        return str(self._settings.get("user", "root"))

    def _expand(self, word: str, *, keep_quotes: bool = False) -> str:
        return self._file.expand(word, {"PATH": DEFAULT_PATH} | self._env, keep_quotes=keep_quotes)

    def _absolute(self, path: str) -> str:
        return "/" + posixpath.normpath(posixpath.join("/", self._config["workdir"], path)).lstrip("/")

    def _command(self, instruction: Instruction) -> list[str]:
        if instruction.json or not instruction.args:
            return instruction.args
        return [*self._settings.get("shell", DEFAULT_SHELL), *instruction.args]

    def add(self, instruction: Instruction) -> None:
        steps = self._steps(instruction)
        for step in steps:
            step.place = f"line {instruction.start_line}"
        if steps:
            steps[0].title = f"[line {instruction.start_line}] {' '.join(instruction.original.split())[:300]}"
        self.stage.steps += steps
        if len(json.dumps(self._env)) > MAX_PROGRAM_BYTES:
            raise ValueError(f"ENV and ARG together may hold at most {MAX_PROGRAM_BYTES:,} bytes")

    def _steps(self, instruction: Instruction) -> list[Step]:
        words, config = instruction.args, self._config
        match instruction.name:
            case "FROM" if self._settings.get("has_triggers"):
                raise ValueError(f"{words[0]} has ONBUILD steps, which are not supported")
            case "RUN":
                return [self._run(instruction)]
            case "COPY" | "ADD":
                return self._copy(instruction)
            case "WORKDIR":
                config["workdir"] = self._absolute(self._expand(words[0]))
                return [MakeFolder(config["workdir"], self._user)]
            case "VOLUME":
                return [MakeFolder(self._absolute(self._expand(it))) for it in words]
            case "ARG":
                self.args |= self._file.declare(instruction, {"PATH": DEFAULT_PATH} | self._env)
            case "ENV":  # All of one line see the values from before it.
                values = dict(zip(map(self._expand, words[::3]), map(self._expand, words[1::3]), strict=True))
                if any(not name or "=" in name for name in values):
                    raise ValueError("ENV needs a name before each =")
                config["env"] |= values
            case "USER":
                config["user"] = self._settings["user"] = self._expand(words[0]) or "root"
            case "SHELL":
                self._settings["shell"] = words
            case "CMD":
                config["arguments"], self._has_own_command = self._command(instruction), True
            case "ENTRYPOINT":
                config["entrypoint"] = [] if words == [""] else self._command(instruction)
                config["arguments"] = config["arguments"] if self._has_own_command else []
            case "STOPSIGNAL":
                config["stop_signal"] = parse_signal(self._expand(words[0]))
        return []

    def _run(self, instruction: Instruction) -> Run:
        mounts, heredocs = (
            list(filter(None, map(self._mount, dockerfile.mounts_of(instruction)))),
            instruction.heredocs,
        )
        words = self._command(instruction)
        if heredocs and not parse_heredoc(words[-1]):  # The shell reads them.
            words[-1] += "\n" + "".join(f"{it.content}{it.name}\n" for it in heredocs)
        elif heredocs and (script := _content(heredocs[0])).startswith("#!"):
            words[-1] = f"{SCRIPTS}/script"
            mounts.append(Mount(words[-1], Context(None, (File("/script", 0o755, script),)), "/script"))
        elif heredocs:
            words[-1] = script
        if len(json.dumps([words, self._env])) > MAX_PROGRAM_BYTES:
            raise ValueError(f"a command and its variables may hold at most {MAX_PROGRAM_BYTES:,} bytes")
        proxies = {name: it for name, it in self._file.build_args.items() if name in dockerfile.PROXY_ARGS}
        return Run([Command(words)], self._env, self._user, self._absolute("."), mounts, proxies)

    def _secret(self, options: dict[str, str]) -> SecretMount | None:
        """As with Docker, a Dockerfile gets only the secrets that its build is given."""
        name = options.get("id") or posixpath.basename(options["target"])
        if name not in self.secrets:
            if options.get("required", "false").lower() in ("", "true", "1"):
                raise ValueError(f"the secret {name} is required. Give it with --secret id={name}")
            return None
        path = options.get("target") or ("" if "env" in options else f"/run/secrets/{name}")
        variable = options.get("env", "")
        return SecretMount(path and self._absolute(path), secret=self.secrets[name], variable=variable)

    def _mount(self, given: dict[str, str]) -> Mount | None:
        options = {name: self._expand(value) for name, value in given.items()}
        mount: Mount | None
        if options["type"] != "secret":
            mount = Mount(self._absolute(options["target"]), source_path=options.get("source", "/"))
        elif not (mount := self._secret(options)):
            return None
        if options["type"] == "bind" or "from" in given:
            mount.source = self._sources[given.get("from", "")]
        mount.cache = options.get("id", mount.path) if options["type"] == "cache" else ""
        mount.mode = octal_mode(options.get("mode", DEFAULT_MODES.get(options["type"], "755")))
        if not all(
            it.isdecimal() and int(it) < 2**31 for it in (options.get(it, "0") for it in ("uid", "gid"))
        ):
            raise ValueError("a mount's uid and gid must be numbers")
        mount.uid, mount.gid = int(options.get("uid", 0)), int(options.get("gid", 0))
        return mount

    def _copy(self, instruction: Instruction) -> list[Step]:
        flags, (*given, target) = flags_of(instruction), instruction.args
        target, is_add = self._expand(target), instruction.name == "ADD"
        is_folder = posixpath.basename(target) in ("", ".", "..")
        sources = []
        if paths := [self._expand(it) for it in given if not (instruction.heredocs and parse_heredoc(it))]:
            sources.append((self._sources[flags.get("from", "")], paths))
        if files := tuple(map(self._file_of, instruction.heredocs)):
            sources.append((Context(None, files), [it.path for it in files]))
        for path in paths if is_add else ():
            dockerfile.check_local(path)
        mode = octal_mode(self._expand(flags["chmod"])) if "chmod" in flags else None
        owner, destination = self._expand(flags.get("chown", "")), self._absolute(target) + "/" * is_folder
        return [Copy(source, paths, destination, owner, mode, unpacks=is_add) for source, paths in sources]

    def _file_of(self, heredoc: DockerfileHeredoc) -> File:
        content = _content(heredoc)
        return File(
            heredoc.name, 0o644, self._expand(content, keep_quotes=True) if heredoc.expand else content
        )


def _content(heredoc: DockerfileHeredoc) -> str:
    return chomp_heredoc_content(heredoc.content) if heredoc.chomp else heredoc.content
