"""Spares later clusters their first boot. Each node's name has a snapshot of its own, as it would have."""

import functools
import subprocess
import tempfile


@functools.cache
def _store():
    return tempfile.TemporaryDirectory(prefix="cubeweb-seeds-")


_kept = {}


def _copy(paths, source, target):
    subprocess.run(
        ["cp", "--archive", "--sparse=always", "--parents", *paths, target], cwd=source, check=True
    )


def keep(home, node):
    """Call it on a cluster that has just started for the first time."""
    if node not in _kept:
        (snapshot,) = home.glob(f"nodes/{node}/snapshots/*")
        _kept[node] = snapshot.relative_to(home)
        _copy([_kept[node]], home, _store().name)


def plant(home, node):
    if node in _kept:
        home.mkdir(mode=0o700, exist_ok=True)
        _copy([_kept[node]], _store().name, home)
