"""What the declaration of a kind holds."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import BaseModel

    from cubespec.manifests import Manifest
    from cubespec.manifests.drafts import Draft

Object = dict[str, Any]  # As the REST API gives it.
Column = str | Callable[[Object], object]

OWN_VERSION = "cubeweb/v1"
# The reader for a manifest whose `spec` is its request in camel case.
FROM_REQUEST = "cubespec.manifests.drafts.derived:draft_from_request"


class Stage(IntEnum):
    """The order in which manifests are applied. An object may name those of earlier stages."""

    CLUSTER = 0
    RESOURCES = 1
    WORKLOADS = 2
    SCALING = 3


@dataclass(frozen=True, eq=False)
class Kind:
    """`request` and `readers` are given as `module:name`, so the command line starts without pydantic."""

    name: str
    collection: str  # The first part of its REST routes.
    aliases: str
    columns: Mapping[str, Column]
    wide_columns: Mapping[str, Column] = field(default_factory=dict)
    in_project: bool = False
    has_labels: bool = False
    has_period: bool = False  # Its list takes `since` and `until`.
    is_log: bool = False  # Its objects never change.
    key: str = "name"  # What its routes find it by.
    request: str = ""  # The model of what callers may ask for.
    readers: Mapping[str, str] = field(default_factory=dict)  # By the manifest's `kind`.
    api_version: str = OWN_VERSION
    stage: Stage = Stage.RESOURCES
    writer: Callable[["Kind", Object], Object] | None = None  # By default, the reverse of `FROM_REQUEST`.
    export_query: Mapping[str, object] = field(default_factory=dict)  # For what its routes leave out unasked.

    @property
    def request_model(self) -> type["BaseModel"]:
        model: type[BaseModel] = pkgutil.resolve_name(self.request)
        return model

    @property
    def settings(self) -> list[str]:
        """The fields of its request that can change after it is made."""
        names = self.request_model.model_fields if self.request else ()
        return [name for name in names if name not in (self.key, "name", "project")]

    @property
    def manifest_kind(self) -> str:
        return next(iter(self.readers))

    def draft(self, manifest: "Manifest") -> "Draft":
        draft: Draft = pkgutil.resolve_name(self.readers[manifest.kind])(manifest)
        return draft
