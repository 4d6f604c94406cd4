"""Every kind of object. A module of this package declares one, as `KIND`."""

import functools
import importlib
import pkgutil

from cubespec.kinds.base import Kind


@functools.cache
def all_kinds() -> tuple[Kind, ...]:
    modules = (importlib.import_module(f"{__name__}.{it.name}") for it in pkgutil.iter_modules(__path__))
    return tuple(module.KIND for module in modules if hasattr(module, "KIND"))


@functools.cache
def by_collection() -> dict[str, Kind]:
    return {kind.collection: kind for kind in all_kinds()}


@functools.cache
def by_manifest_kind() -> dict[str, Kind]:
    """By what a manifest has as its `kind`."""
    return {name: kind for kind in all_kinds() for name in kind.readers}
