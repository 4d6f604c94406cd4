"""Compiles memory_guard.c, which says what it is for."""

import os
from pathlib import Path

from cubenode.host import programs
from cubenode.images.cache import cached

SOURCE = Path(__file__).with_suffix(".c")


def build(cache: Path) -> Path:
    def compile_library(folder: Path) -> None:
        programs.run("cc", "-shared", "-fPIC", "-O2", "-o", folder / "guard.so", SOURCE)

    recipe = SOURCE.read_bytes(), os.confstr("CS_GNU_LIBC_VERSION")
    return cached(cache, "memory-guard", recipe, compile_library) / "guard.so"
