"""Readers that follow from a request's model, so that its fields are listed only there."""

import functools
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.alias_generators import to_camel

from cubespec.kinds import by_manifest_kind
from cubespec.kinds.writing import IN_METADATA
from cubespec.manifests import known_fields
from cubespec.manifests.drafts.draft import Draft, Reader, ignore, quantities, shaped
from cubespec.manifests.field import Field
from cubespec.manifests.objects import Manifest

_BY_TYPE: dict[object, Reader] = {
    bool: Field.boolean,
    int: Field.integer,
    float: Field.number,
    str: Field.text,
    frozenset({int, str}): Field.share,
    list[str]: Field.words,
    dict[str, str]: Field.texts,
    dict[str, int]: quantities,
}


def _bare(annotation: Any) -> Any:
    """The type without its constraints, and without None. A union of several becomes a set."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _bare(arguments[0])
    if origin is Literal:
        return type(arguments[0])
    if origin in (Union, UnionType):
        options = frozenset(map(_bare, arguments)) - {NoneType}
        return next(iter(options)) if len(options) == 1 else options
    return origin[tuple(map(_bare, arguments))] if origin in (list, dict) else annotation


def _reader(annotation: Any) -> Reader:
    if reader := _BY_TYPE.get(bare := _bare(annotation)):
        return reader
    if get_origin(bare) is list:
        return lambda listed: list(map(shaped(*get_args(bare)), listed))
    return shaped(bare if isinstance(bare, type) else annotation)


@functools.cache
def readers_of(model: type[BaseModel], *left_out: str) -> dict[str, Reader]:
    """For the fields that a manifest has outside its metadata, by their names in camel case."""
    return {
        to_camel(name): _reader(field.rebuild_annotation())
        for name, field in model.model_fields.items()
        if name not in (*IN_METADATA, *left_out)
    }


def with_metadata(manifest: Manifest) -> Draft:
    """Takes the name, and the labels and annotations if its kind has them."""
    fields = by_manifest_kind()[manifest.kind].request_model.model_fields
    draft = Draft.named(manifest)
    for name, read in (("labels", Field.labels), ("annotations", Field.texts)):
        if name in fields:
            draft.take(name, manifest.metadata[name], read)
        else:
            ignore(manifest.metadata, name, f"is ignored: a {manifest.kind} has none here")
    return draft


def draft_from_request(manifest: Manifest) -> Draft:
    manifest.expect_keys(known_fields.OBJECT)
    draft, readers = with_metadata(manifest), readers_of(by_manifest_kind()[manifest.kind].request_model)
    draft.take_each(manifest.root["spec"].expect_keys(readers, strict=True), readers)
    return draft
