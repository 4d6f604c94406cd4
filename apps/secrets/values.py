"""Fills in what a sandbox takes from secrets, config maps and its own fields. No problem quotes a value."""

import functools
import json
from collections.abc import Iterator, Mapping

from apps.sandboxes.models import Sandbox
from apps.secrets import authority
from apps.secrets.models import ConfigMap, KeyValues, Secret
from cubespec import sources
from cubespec.encryption import UnknownKey
from cubespec.limits import OverLimit
from cubespec.network import HEADER_VALUE, SECRET_USE, Rule
from cubespec.requests import NewSandbox
from cubespec.sources import EnvSource, FileSource, Reference, Source
from cubespec.values import File, Folder, Injection, Values, Variable, check_length, expand

MAX_BYTES = 4 << 20  # Of all that one sandbox takes.
MAX_READ_BYTES = 16 << 20  # Of the secrets and config maps that it names, whole.
MAX_ENTRIES = 4000
LONGEST_ADDRESS = "255.255.255.255"


class Lacking(Exception):
    """The message says what to do about it."""


class Catalog:
    """Those of a project's secrets and config maps that are asked for. Each is read when it is needed."""

    def __init__(self, project_id: int, wanted: set[Reference]) -> None:
        self._rows: dict[Reference, KeyValues] = {}
        self._contents: dict[Reference, dict[str, bytes]] = {}
        for model in (Secret, ConfigMap):
            if names := [it.name for it in wanted if it.kind == model.KIND]:
                rows = model.objects.filter(project=project_id, name__in=names).defer("stored")
                self._rows |= {it.reference: it for it in rows}

    def read(self, reference: Reference, key: str | None, *, optional: bool = False) -> dict[str, bytes]:
        row = self._rows.get(reference)
        if not row or (key and key not in row.sizes):
            if optional:
                return {}
            raise Lacking(f"{reference} has no key {key}." if row else f"{reference} does not exist.")
        if reference not in self._contents:
            if row.size + sum(self._rows[it].size for it in self._contents) > MAX_READ_BYTES:
                raise Lacking(
                    f"The secrets and config maps that it names hold over {MAX_READ_BYTES >> 20} MiB."
                )
            try:
                self._contents[reference] = row.contents
            except (UnknownKey, row.DoesNotExist) as error:
                raise Lacking(f"{reference} cannot be read. {error}") from None
        return {name: it for name, it in self._contents[reference].items() if key in (None, name)}

    def one_value(self, name: str, key: str | None) -> bytes:
        """A secret that has one key needs none to be named."""
        if len(found := self.read(reference := Reference("Secret", name), key)) != 1:
            raise Lacking(f"{reference} has {len(found)} keys. Name one, as in {name}/KEY.")
        return next(iter(found.values()))


class _Filler:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self.request = NewSandbox.model_validate(sandbox.request | {"network": sandbox.network})
        self._catalog = Catalog(sandbox.project_id, self.request.references)
        self._bytes = self._entries = 0
        self._problems: list[str] = []

    def values(self) -> Values:
        request = self.request
        values = Values(
            variables=self._variables(),
            expanded_words=len(request.command + request.args) if request.expand_command else 0,
            folders=list(self._folders()),
            injections=list(map(self._injection, request.network.rules)),
        )
        try:
            env = self._sandbox.env | values.environment(self._sandbox.env, LONGEST_ADDRESS)
            words = expand(request.command + request.args, env) if request.expand_command else []
            check_length([*env, *env.values(), *words])
        except OverLimit as error:
            self._problems.append(str(error))
            values = values.model_copy(update={"variables": []})
        return values.model_copy(update={"problem": next(iter(self._problems), "")})

    def _counted(self, contents: dict[str, bytes]) -> dict[str, bytes]:
        self._bytes += sum(map(len, contents.values()))
        self._entries += len(contents)
        if self._bytes > MAX_BYTES or self._entries > MAX_ENTRIES:
            raise Lacking(f"It takes over {MAX_BYTES >> 20} MiB, or {MAX_ENTRIES:,} variables and files.")
        return contents

    def _read(self, source: EnvSource | FileSource) -> dict[str, bytes]:
        """By the name of the variable or the file."""
        if reference := source.reference:
            found = self._catalog.read(reference, source.key, optional=source.optional)
        else:
            found = {"": _own_field(self._sandbox, source).encode()}
        return self._counted({source.name or key: it for key, it in found.items()})

    def _variables(self) -> list[Variable]:
        """As in a Pod, whole secrets and config maps come first, and every stated variable wins over them."""
        variables: list[Variable] = []
        for source in sorted(self.request.env_from, key=lambda it: not it.takes_all_keys):
            try:
                variables += self._variables_of(source)
            except Lacking as problem:
                self._problems.append(str(problem))
        return variables

    def _variables_of(self, source: EnvSource) -> Iterator[Variable]:
        if source.value is not None or source.field in sources.OWN_ADDRESSES:
            yield Variable(name=source.name or "", value=source.value, expands=source.value is not None)
            return
        for name, value in self._read(source).items():
            if not (source.takes_all_keys and source.prefix + name in self.request.env):
                yield Variable(name=source.prefix + name, value=_text(value, f"The value for {name}"))

    def _folders(self) -> Iterator[Folder]:
        for path, sub_path in dict.fromkeys((it.path, it.sub_path) for it in self.request.files_from):
            try:
                files = {
                    name: File(name=name, mode=int(source.mode, 8), content=content)
                    for source in self.request.files_from
                    if source.path == path
                    for name, content in self._read(source).items()
                }
                if sub_path and not any(f"{name}/".startswith(f"{sub_path}/") for name in files):
                    if not all(it.optional for it in self.request.files_from if it.path == path):
                        raise Lacking(f"There is no file {sub_path} to put at {path}.")
                    continue
                yield Folder(path=path, sub_path=sub_path, files=list(files.values()))
            except Lacking as problem:
                self._problems.append(str(problem))

    def _injection(self, rule: Rule) -> Injection:
        def filled(name: str, template: str) -> str:
            text = SECRET_USE.sub(lambda use: self._header_part(*use.groups()), template)
            if not HEADER_VALUE.fullmatch(text):
                raise Lacking(f"The header {name} for {rule.host} would not be one line of ASCII.")
            return text.strip()

        try:
            headers = {name: filled(name, it) for name, it in rule.headers.items()}
        except Lacking as problem:
            self._problems.append(str(problem))
            return Injection(host=rule.host, port=rule.port, problem=str(problem))
        return Injection(host=rule.host, port=rule.port, headers=headers)

    def _header_part(self, name: str, key: str | None) -> str:
        """A key that was saved from a file often ends with a line break."""
        value = self._counted({name: self._catalog.one_value(name, key)})[name]
        return _text(value, f"Secret/{name}").removeprefix("\ufeff").strip()


def _text(value: bytes, what: str) -> str:
    try:
        if "\0" not in (text := value.decode()):
            return text
    except UnicodeDecodeError:
        pass
    raise Lacking(f"{what} is not text. Take it as a file.")


def _own_field(sandbox: Sandbox, source: Source) -> str:
    if source.resource:
        amounts, _, name = source.resource.partition(".")
        return str(-(-getattr(sandbox, amounts).get(name, 0) // source.unit))
    assert source.field
    if entry := sources.ENTRY.fullmatch(source.field):
        return str(getattr(sandbox, entry[1]).get(entry[2], ""))
    if source.field in sources.MAPS:
        entries: Mapping[str, str] = getattr(sandbox, source.field.removeprefix("metadata."))
        quoted = functools.partial(json.dumps, ensure_ascii=False)
        return "\n".join(f"{key}={quoted(it)}" for key, it in sorted(entries.items()))
    return {
        "metadata.name": sandbox.name,
        "metadata.namespace": sandbox.project.name,
        "metadata.uid": sandbox.pk,
        "spec.serviceAccountName": "default",
        "spec.nodeName": sandbox.node.name if sandbox.node else "",
        **dict.fromkeys(sources.HOST_ADDRESSES, sandbox.node.address if sandbox.node else ""),
    }[source.field]


def values_of(sandbox: Sandbox) -> Values:
    values = _Filler(sandbox).values()
    if not (hosts := sorted({it.host for it in values.injections})):
        return values
    certificate, identity = authority.issue(sandbox.project, hosts)
    return values.model_copy(update={"authority": certificate, "identity": identity})


def variables_of(sandbox: Sandbox) -> dict[str, str]:
    """Those that go on top of its `env`."""
    return _Filler(sandbox).values().environment(sandbox.env, sandbox.address) if sandbox.takes_values else {}


def what_is_missing(sandbox: Sandbox) -> str:
    """One that resumes has its variables and files in its memory, and so needs nothing."""
    if not sandbox.takes_values or (sandbox.started_at and sandbox.saved and not sandbox.saved.from_disk):
        return ""
    return _Filler(sandbox).values().problem
