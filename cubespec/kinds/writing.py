"""The parts of which objects are written as manifests. Plain dictionaries, so that clients start quickly."""

import re
from collections.abc import Iterable

from cubespec.kinds.base import Kind, Object

IN_METADATA = ("name", "project", "labels", "annotations")


def _camel(name: str) -> str:
    return re.sub(r"_(.)", lambda match: match[1].upper(), name)


def camel_case(item: Object, names: Iterable[str]) -> Object:
    return {_camel(name): item[name] for name in names if item.get(name) is not None}


def stated(**fields: object) -> Object:
    return {name: value for name, value in fields.items() if value}


def manifest_of(version: str, kind: str, item: Object, **body: object) -> Object:
    metadata = stated(
        name=item["name"],
        namespace=item.get("project"),
        labels=item.get("labels"),
        annotations=item.get("annotations"),
        creationTimestamp=item.get("created_at"),
    )
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **body}


def status_of(item: Object, *repeated: str) -> Object:
    return {name: value for name, value in item.items() if name not in (*IN_METADATA, *repeated)}


def as_declared(kind: Kind, item: Object, **body: object) -> Object:
    return manifest_of(kind.api_version, kind.manifest_kind, item, **body)


def from_request(kind: Kind, item: Object) -> Object:
    """The fields of its request are its `spec`, and all others its `status`."""
    fields = [name for name in kind.settings if name not in IN_METADATA]
    return as_declared(kind, item, spec=camel_case(item, fields), status=status_of(item, *fields))
