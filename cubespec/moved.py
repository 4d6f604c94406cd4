"""Keeps the old import paths of modules that have moved. Each gives the very module that it now is."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "apps.builds.workshop": "apps.builds.workspace",
    "apps.common.switchboard": "apps.common.subscriptions",
    "apps.common.tallies": "apps.common.metrics",
    "apps.console.words": "apps.console.display_names",
    "apps.e2b.wishes": "apps.e2b.sdk_requests",
    "apps.sandboxes.consumers": "apps.sandboxes.for_guests.consumers",
    "apps.sandboxes.guest": "apps.sandboxes.for_guests.guest",
    "apps.sandboxes.heartbeats": "apps.sandboxes.for_nodes.heartbeats",
    "apps.sandboxes.node_api": "apps.sandboxes.for_nodes.node_api",
    "apps.sandboxes.orders": "apps.sandboxes.for_nodes.orders",
    "apps.sandboxes.reaching": "apps.sandboxes.for_guests.availability",
    "apps.sandboxes.store_api": "apps.sandboxes.for_nodes.store_api",
    "apps.scheduling.questions": "apps.scheduling.what_if",
    "cubenode.cgroups": "cubenode.host.cgroups",
    "cubenode.confinement": "cubenode.host.confinement",
    "cubenode.control": "cubenode.control_plane.control",
    "cubenode.fencing": "cubenode.sandboxes.fencing",
    "cubenode.gateway": "cubenode.control_plane.gateway",
    "cubenode.image_cache": "cubenode.host.image_cache",
    "cubenode.pools": "cubenode.warm_pools.pools",
    "cubenode.probes": "cubenode.sandboxes.probes",
    "cubenode.programs": "cubenode.host.programs",
    "cubenode.reconciler": "cubenode.sandboxes.reconciler",
    "cubenode.records": "cubenode.sandboxes.records",
    "cubenode.restarts": "cubenode.sandboxes.restarts",
    "cubenode.room": "cubenode.host.room",
    "cubenode.sandbox": "cubenode.sandboxes.sandbox",
    "cubenode.saving": "cubenode.sandboxes.saving",
    "cubenode.spare": "cubenode.warm_pools.spare",
    "cubenode.starting": "cubenode.sandboxes.starting",
    "cubenode.stopping": "cubenode.sandboxes.stopping",
    "cubenode.store": "cubenode.control_plane.store",
    "cubenode.usage": "cubenode.host.usage",
    "cubenode.volumes": "cubenode.host.volumes",
    "cubenode.watching": "cubenode.sandboxes.watching",
}
# By the old path of their module, the old and new names of what was renamed as it moved.
RENAMED = {
    "apps.builds.workshop": {"Workshop": "Workspace"},
    "apps.common.switchboard": {"Switchboard": "Subscriptions"},
    "apps.sandboxes.guest": {"ask": "from_view", "begin": "start_operation", "open_stream": "send_request"},
}


class _OldPaths(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = moved = importlib.import_module(MOVED[module.__name__])
        for old, new in RENAMED.get(module.__name__, {}).items():
            setattr(moved, old, getattr(moved, new))


sys.meta_path.append(_OldPaths())
