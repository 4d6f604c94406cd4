"""Adds layers to a running VM's writable disk, and merges them. Every method blocks.

It speaks to QEMU itself, since libvirt does this only with a module from its system daemon's package.
"""

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from cubenode.errors import NodeError

DEVICE = "virtio-disk1"
JOB = "merge"
OWN_FILE = re.compile(r"disk\.qcow2|part-[0-9a-f]{32}")
MOST_LAYERS = 64
MERGE_SECONDS = 240
POLL_SECONDS = 0.003


class Layer(NamedTuple):
    node: str
    file_node: str


@contextlib.contextmanager
def _distrusting() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError, StopIteration) as error:
        raise NodeError(f"QEMU did not say what the disk is made of: {error!r}") from None


class DiskChain:
    def __init__(self, query: Callable[..., Any]) -> None:
        self._query = query

    def _layers(self) -> list[Layer]:
        """The snapshot's disk is first, and the writable layer last."""
        node = next(it for it in self._query("query-blockstats") if DEVICE in it.get("qdev", "").split("/"))
        layers: list[Layer] = []
        while node and len(layers) < MOST_LAYERS:
            layers.insert(0, Layer(node["node-name"], node["parent"]["node-name"]))
            node = node.get("backing")
        return layers

    def file_names(self) -> list[str]:
        """Of those above the snapshot's disk, the lowest first."""
        with _distrusting():
            self._finish_merge()  # An earlier worker's.
            files = {it["node-name"]: it["file"] for it in self._query("query-named-block-nodes", flat=True)}
            names = [os.path.basename(files[it.file_node]) for it in self._layers()[1:]]
            if not names or not all(map(OWN_FILE.fullmatch, names)):
                raise LookupError(names)
            return names

    def add(self, blank: Path) -> None:
        """The layer below it is read-only afterwards."""
        name, options = f"layer-{os.urandom(8).hex()}", {"discard": "unmap"}
        file = {"driver": "file", "filename": str(blank), "node-name": f"{name}-file", "auto-read-only": True}
        with _distrusting():
            top = self._layers()[-1].node
        self._query(
            "blockdev-add",
            driver="qcow2",
            file=file | options,
            backing=None,
            **options,
            **{"node-name": name},
        )
        self._query("blockdev-snapshot", node=top, overlay=name)

    def merge(self, kept: int) -> None:
        """Copy into the writable layer all but so many of the lowest above the snapshot's disk."""
        with _distrusting():
            layers = self._layers()
            job = {
                "job-id": JOB,
                "base-node": layers[kept].node,
                "backing-file": os.devnull,
                "auto-dismiss": False,
            }
            self._query("block-stream", device=layers[-1].node, **job)
            if why := self._finish_merge():
                raise NodeError(f"QEMU could not merge the disk's layers: {why}")
        for node in (node for layer in reversed(layers[kept + 1 : -1]) for node in layer):
            with contextlib.suppress(NodeError):  # Some files' nodes go with their layers.
                self._query("blockdev-del", **{"node-name": node})

    def _finish_merge(self) -> str:
        """Returns why it failed, if it did."""
        deadline = time.monotonic() + MERGE_SECONDS
        while job := next((it for it in self._query("query-jobs") if it["id"] == JOB), None):
            if job["status"] == "concluded":
                self._query("job-dismiss", id=JOB)
                return str(job.get("error", ""))
            if (overdue := time.monotonic() - deadline) > MERGE_SECONDS / 10:
                raise NodeError("QEMU does not end its merge of the disk's layers.")
            if overdue > 0 and job["status"] == "running":
                self._query("job-cancel", id=JOB)
            time.sleep(POLL_SECONDS)
        return ""
