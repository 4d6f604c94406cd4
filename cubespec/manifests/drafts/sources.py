"""What a Pod takes from secrets, config maps and its own fields."""

import re
from collections.abc import Iterator

from cubespec.manifests.drafts.draft import NO_MEANING, Draft
from cubespec.manifests.field import Field

FILE_VOLUMES = ("secret", "configMap", "downwardAPI", "projected")
_KEY_REFERENCES = {"secretKeyRef": "secret", "configMapKeyRef": "configMap"}
_OWN_REFERENCES = ("fieldRef", "resourceFieldRef")


def _one_of(parent: Field, choices: tuple[str, ...]) -> tuple[str, Field]:
    if len(given := [it for it in choices if parent[it]]) != 1:
        raise parent.error(f"give one of {', '.join(choices)}")
    return given[0], parent[given[0]]


def _take_object(draft: Draft, kind: str, source: Field, name_key: str = "name") -> None:
    draft.take(kind, source[name_key].required())
    draft.take("optional", source["optional"], Field.boolean)


def _take_own(draft: Draft, kind: str, source: Field) -> None:
    if kind == "fieldRef":
        draft.take("field", source.expect_keys(("apiVersion", "fieldPath"))["fieldPath"].required())
    else:
        source.expect_keys(("containerName", "resource", "divisor"))
        draft.take("resource", source["resource"].required())
        draft.take("divisor", source["divisor"])


def all_keys(entry: Field) -> Draft:
    """An entry of `envFrom`."""
    draft, choices = Draft(entry), ("secretRef", "configMapRef")
    kind, source = _one_of(entry.expect_keys(("prefix", *choices)), choices)
    _take_object(draft, kind.removesuffix("Ref"), source.expect_keys(("name", "optional")))
    draft.take("prefix", entry["prefix"])
    return draft


def variable(entry: Field) -> Draft:
    """An entry of `env` whose value is known only when the sandbox starts."""
    draft, choices = Draft(entry), (*_KEY_REFERENCES, *_OWN_REFERENCES)
    draft.take("name", entry["name"])
    if not entry["valueFrom"]:
        draft.put("value", entry["value"], entry["value"].literal())
        return draft
    if entry["value"].text():
        raise entry["value"].error("give only one of value and valueFrom")
    kind, source = _one_of(entry["valueFrom"].expect_keys(choices), choices)
    if kind in _KEY_REFERENCES:
        _take_object(draft, _KEY_REFERENCES[kind], source.expect_keys(("name", "key", "optional")))
        draft.take("key", source["key"].required())
    else:
        _take_own(draft, kind, source)
    return draft


def _mode(field: Field) -> str:
    """YAML writes it in octal, and JSON in decimal."""
    if octal := re.fullmatch("0o?([0-7]{1,3})", field.text()):
        return octal[1].zfill(3)
    return f"{field.integer(low=0, high=0o777):03o}"


def files(mount: Field, kind: str, volume: Field) -> Iterator[Draft]:
    """`volume` is what a Pod's volume has under `kind`, which is one of `FILE_VOLUMES`."""
    if kind == "projected":
        kinds = (*FILE_VOLUMES[:3], "serviceAccountToken")
        sources = volume.expect_keys(("sources", "defaultMode"))["sources"]
        parts = [_one_of(it.expect_keys(kinds), kinds) for it in sources]
    else:
        parts = [(kind, volume)]
    for own_kind, source in parts:
        if own_kind == "serviceAccountToken":
            source.warn(NO_MEANING)
            continue
        name_key = "secretName" if kind == "secret" else "name"
        items = list(source.expect_keys((name_key, "items", "optional", "defaultMode"))["items"])
        for item in items if items or own_kind == "downwardAPI" else [None]:
            draft = Draft(item or source)
            draft.take("path", mount["mountPath"].required())
            if mount["subPath"].text():
                draft.take("subPath", mount["subPath"])
            draft.take("mode", volume["defaultMode"], _mode)
            if own_kind != "downwardAPI":
                _take_object(draft, own_kind, source, name_key)
            if item is not None:
                _take_item(draft, own_kind, item.expect_keys(("key", "path", "mode", *_OWN_REFERENCES)))
            yield draft


def _take_item(draft: Draft, kind: str, item: Field) -> None:
    draft.take("name", item["path"].required())
    draft.take("mode", item["mode"], _mode)
    if kind == "downwardAPI":
        _take_own(draft, *_one_of(item, _OWN_REFERENCES))
    else:
        draft.take("key", item["key"].required())
