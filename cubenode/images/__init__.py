"""Builds what guests boot from, once for each machine, in a cache that clusters share."""

from dataclasses import dataclass
from pathlib import Path

from cubenode.images import base, memory_guard, runtime
from cubenode.images.cache import Progress


@dataclass(frozen=True)
class BuiltImages:
    runtime: Path
    base: Path
    memory_guard: Path


def build_all(cache: Path, progress: Progress) -> BuiltImages:
    return BuiltImages(
        memory_guard=memory_guard.build(cache),
        runtime=runtime.build(cache, progress),
        base=base.build(cache, progress),
    )
