"""YAML and JSON as a tree that keeps each scalar as it was typed, and its line.

What a scalar means is left to the field that it is read for, so `yes` and `1.10` stay what they are.
"""

import json
import re
from dataclasses import dataclass

import yaml

from cubespec.manifests.errors import ManifestError, ManifestTooLarge

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 1_000_000

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STANDARD_TAG = re.compile(r"!|tag:yaml\.org,2002:(str|int|float|bool|null|map|seq|timestamp|binary|merge)")
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[{}\[\]\n]|[^\s,:{}\[\]"]+')
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_SPACE = re.compile(r"\s*")
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
_INVALID = "not valid YAML or JSON"
_USUAL_CAUSES = {
    r" *\t\s*(-|[\w./-]+:)": "it is indented with a tab; use spaces",
    r"\s*```": "remove the Markdown fence",
    r"[\s{\[]*(//|/\*)": "JSON has no comments, and YAML's begin with #",
    r"[^#\"']*\xa0": "it has a no-break space, as text copied from a web page does; retype it",
}


@dataclass(slots=True)
class Item:
    value: "str | list[Item] | dict[str, Item]"
    line: int
    # Whether a scalar was written without quotes.
    bare: bool = False

    @property
    def is_null(self) -> bool:
        return self.bare and self.value in ("", "~", "null", "Null", "NULL")


@dataclass(slots=True)
class _Open:
    """A list or a mapping that has not ended yet."""

    item: Item
    anchor: str | None
    values_before: int
    key: Item | None = None
    depth_below: int = 0
    merged: list[Item] | None = None


class _Builder:
    def __init__(self, file: str) -> None:
        self.documents: list[Item] = []
        self._file = file
        self._open: list[_Open] = []
        # Each with the number of values and the depth that an alias of it stands for.
        self._anchors: dict[str, tuple[Item, int, int]] = {}
        self._values = self._aliased = 0

    def scalar(self, item: Item, anchor: str | None = None) -> None:
        if isinstance(item.value, str) and not item.value.isascii() and _SURROGATE.search(item.value):
            raise ManifestError(
                "an escape from \\ud800 to \\udfff lacks its other half", self._file, item.line
            )
        self._values += 1
        if anchor:
            self._anchors[anchor] = item, 1 + len(item.value) // 100, 0
        self._attach(item, 0)

    def begin(self, item: Item, anchor: str | None = None) -> None:
        self._check_depth(1, item.line)
        self._open.append(_Open(item, anchor, self._values))
        self._values += 1

    def end(self) -> None:
        ended = self._open.pop()
        for source in ended.merged or ():
            if not isinstance(source.value, dict) or not isinstance(ended.item.value, dict):
                raise ManifestError("<< merges a mapping, or a list of mappings", self._file, source.line)
            for key, value in source.value.items():
                ended.item.value.setdefault(key, value)
        if ended.anchor:
            self._anchors[ended.anchor] = (
                ended.item,
                self._values - ended.values_before,
                ended.depth_below + 1,
            )
        self._attach(ended.item, ended.depth_below + 1)

    def alias(self, anchor: str, line: int) -> None:
        if anchor not in self._anchors:
            raise ManifestError(
                f"*{anchor[:80]} refers to no anchor that has ended before it", self._file, line
            )
        item, size, depth = self._anchors[anchor]
        self._values += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise ManifestTooLarge(
                f"aliases expand to more than {MAX_ALIASED_VALUES:,} values", self._file, line
            )
        self._check_depth(depth, line)
        self._attach(Item(item.value, line, item.bare), depth)

    def _check_depth(self, more: int, line: int) -> None:
        if len(self._open) + more > MAX_DEPTH:
            raise ManifestError(_TOO_DEEP, self._file, line)

    def _attach(self, item: Item, depth: int) -> None:
        if not self._open:
            self.documents.append(item)
            return
        parent = self._open[-1]
        if depth > parent.depth_below:
            parent.depth_below = depth
        container, key = parent.item.value, parent.key
        if isinstance(container, list):
            container.append(item)
        elif key is None:
            parent.key = item
        elif not isinstance(key.value, str) or not isinstance(container, dict):
            problem = "a key must be text; is this a template that still has {{ }} in it?"
            raise ManifestError(problem, self._file, key.line)
        elif key.bare and key.value == "<<":
            parent.key = None
            parent.merged = [
                *(parent.merged or ()),
                *(item.value if isinstance(item.value, list) else [item]),
            ]
        elif key.value in container:
            problem = f"{key.value[:80]} is already given on line {container[key.value].line}"
            hint = "; is a --- missing between two objects?" if len(self._open) == 1 else ""
            raise ManifestError(problem + hint, self._file, key.line)
        else:
            parent.key, item.line = None, key.line
            container[key.value] = item


def parse(text: str, file: str) -> list[Item]:
    """The documents of a file, without the empty ones."""
    builder = _Builder(file)
    if _is_json(text):
        _read_json(text, builder)
    else:
        _read_yaml(text, file, builder)
    return [document for document in builder.documents if not document.is_null]


def _is_json(text: str) -> bool:
    """YAML parsers stumble over some JSON: escaped emoji, tabs, and several values in a row."""
    if not text.lstrip().startswith(("{", "[")):
        return False
    decoder, position = json.JSONDecoder(parse_int=str, parse_float=str), 0
    try:
        while (space := _SPACE.match(text, position)) and space.end() < len(text):
            position = decoder.raw_decode(text, space.end())[1]
    except RecursionError:
        # The builder refuses it, and says at which line.
        return True
    except ValueError:
        return False
    return True


def _read_json(text: str, builder: _Builder) -> None:
    line = 1
    for match in _JSON_TOKEN.finditer(text):
        token = match[0]
        if token[0] == '"':
            builder.scalar(Item(json.loads(token) if "\\" in token else token[1:-1], line))
        elif token == "\n":
            line += 1
        elif token in "{[":
            builder.begin(Item({} if token == "{" else [], line))
        elif token in "}]":
            builder.end()
        else:
            builder.scalar(Item(token, line, bare=True))


def _read_yaml(text: str, file: str, builder: _Builder) -> None:
    try:
        for event in yaml.parse(text, Loader=_LOADER):
            line = event.start_mark.line + 1 if event.start_mark else 1
            tag = getattr(event, "tag", None)
            if tag and not _STANDARD_TAG.fullmatch(tag):
                raise ManifestError(
                    f"the tag {tag[:80]} is not supported; quote a value that starts with !", file, line
                )
            if isinstance(event, yaml.ScalarEvent):
                bare = tag.endswith(":null") if tag else not event.style
                builder.scalar(Item(event.value, line, bare), event.anchor)
            elif isinstance(event, yaml.CollectionStartEvent):
                builder.begin(
                    Item({} if isinstance(event, yaml.MappingStartEvent) else [], line), event.anchor
                )
            elif isinstance(event, yaml.CollectionEndEvent):
                builder.end()
            elif isinstance(event, yaml.AliasEvent):
                builder.alias(event.anchor or "", line)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = " ".join(filter(None, (error.problem, error.context)))
        if "nesting depth" in problem:
            raise ManifestError(_TOO_DEEP, file, line) from None
        raise _usual_cause(text, file, line) or ManifestError(f"{_INVALID}: {problem}", file, line) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(text.find(chr(max(error.character, 0))), 0)) + 1
        raise ManifestError(
            f"the control character U+{error.character:04X} is not allowed", file, line
        ) from None


def _usual_cause(text: str, file: str, line: int) -> ManifestError | None:
    """Parsers describe these badly, and often only notice them a line or two later."""
    lines = text.split("\n", line)[:line]
    for number in range(len(lines), max(len(lines) - 3, 0), -1):
        for pattern, cause in _USUAL_CAUSES.items():
            if re.match(pattern, lines[number - 1]):
                return ManifestError(f"{_INVALID}: {cause}", file, number)
    return None
