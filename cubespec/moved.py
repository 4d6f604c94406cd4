"""Keeps the released names of modules, of what is in them, and of actions' arguments."""

import functools
import importlib
import itertools
import pkgutil
import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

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
    "cubenode.interpreter.nursery": "cubenode.interpreter.forkserver",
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
# By module, each old name and its new one. A name that is in another module now has that module's path.
RENAMED = {
    "apps.accounts.actions": {"MOST_OF_A_KIND": "apps.kinds.rows:MOST_OF_A_KIND"},
    "apps.scheduling.actions.evictions": {"advance_drains": "apps.scheduling.actions.drains:advance_drains"},
    "apps.scheduling.engine.whatif": {
        it: f"apps.scheduling.engine.relocation:{it}" for it in ("Move", "what_if_drained", "what_if_lost")
    },
    "apps.builds.steps": {"INSTALL": "apps.builds.from_recipe:INSTALL"},
    "apps.builds.workspace": {
        "Workshop": "Workspace",
        "SQUASHFS_OPTIONS": "apps.builds.layers:SQUASHFS_OPTIONS",
    },
    "apps.common.live": {"beats": "apps.common.subscriptions:kinds.beats"},
    "apps.common.rates": {"CREDENTIALS": "apps.common.callers:CREDENTIALS"},
    "apps.common.subscriptions": {"Switchboard": "Subscriptions"},
    "apps.console.forms.base": {"Form.wish": "Form.as_request"},
    "apps.console.pages.creating": {"YamlForm.wish": "YamlForm.as_request"},
    "apps.e2b.control.snapshots": {"ForkWish": "ForkRequest", "SnapshotWish": "SnapshotRequest"},
    "apps.e2b.envd.call": {"Call.begin": "Call.start_when_running", "Call.ask": "Call.answer_to"},
    "apps.sandboxes.actions.pausing": {"RESPITE": "EVICTION_BACKOFF", "shelve": "keep_paused"},
    "apps.sandboxes.actions.pools": {"Wishes": "DesiredPools"},
    "apps.sandboxes.actions.quotas": {"as_wish": "as_request"},
    "apps.sandboxes.for_guests.guest": {
        "ask": "from_view",
        "begin": "start_operation",
        "open_stream": "send_request",
    },
    "apps.sandboxes.models.sandbox": {"BUILDER": "apps.sandboxes.owners:BUILDER"},
    "apps.scheduling.workloads": {"RELATED": "apps.sandboxes.actions.changes:RELATED"},
    "cubenode.interpreter.forkserver": {"Nursery": "ForkServer"},
    "cubenode.sandboxes.probes": {
        "AGENT_SECONDS": "cubenode.vm.probing:AGENT_SECONDS",
        "KEPT_OUTPUT": "cubenode.vm.probing:KEPT_OUTPUT",
    },
    "cubenode.sandboxes.sandbox": {
        "START_SECONDS": "cubenode.sandboxes.setup:START_SECONDS",
        "RESUME_SECONDS": "cubenode.sandboxes.setup:RESUME_SECONDS",
        "SHELL_STATUS": "cubenode.sandboxes.setup:SHELL_STATUS",
        "FLUSH_SECONDS": "cubenode.sandboxes.teardown:FLUSH_SECONDS",
        "DETACH_SECONDS": "cubenode.sandboxes.watching:DETACH_SECONDS",
        "PAUSED": "cubenode.sandboxes.running:PAUSED",
    },
}

# By module, the actions whose arguments were renamed, and the old names of those, in order.
ARGUMENTS = {
    "apps.accounts.actions": {
        "delete_project": "actor project",
        "delete_membership": "actor membership",
        "delete_user": "actor user",
        "revoke_token": "actor token",
    },
    "apps.deployments.actions.requests": {
        "create_deployment": "actor wish",
        "replace_deployment": "actor deployment wish",
        "delete_deployment": "actor deployment",
        "delete_autoscaler": "actor autoscaler",
    },
    "apps.nodes.joining": {"invite": "actor wish"},
    "apps.sandboxes.actions.priority_classes": {"delete_priority_class": "actor priority_class"},
    "apps.sandboxes.actions.quotas": {"set_quota": "actor project wish", "delete_quota": "actor quota"},
    "apps.sandboxes.actions.snapshots": {"delete_snapshot": "actor snapshot"},
    "apps.sandboxes.actions.templates": {
        "delete_template": "actor template",
        "delete_version": "actor version",
        "save_registry_login": "actor wish",
        "delete_registry_login": "actor login",
    },
    "apps.sandboxes.actions.volumes": {"delete_volume": "actor volume"},
    "apps.sandboxes.forking": {"fork": "actor sandbox wish"},
    "apps.scheduling.actions.policies": {"delete_profile": "actor profile", "delete_budget": "actor budget"},
    "apps.scheduling.what_if": {"if_placed": "actor wish", "how_many_fit": "actor wish limit"},
}


def _taking(old_names: list[str], function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **named: Any) -> Any:
        given = list(itertools.takewhile(named.__contains__, old_names[len(args) :]))
        return function(*args, *[named.pop(name) for name in given], **named)

    return call


class _WithOldNames(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        renamed = RENAMED.get(self.name, {})

        def look_up(old: str) -> Any:
            if not (new := renamed.get(old)):
                raise AttributeError(f"module {self.name!r} has no attribute {old!r}")
            return pkgutil.resolve_name(new if ":" in new else f"{self.name}:{new}")

        vars(module)["__getattr__"] = look_up  # At its first use, since another module may import this one.
        for owner, method in (old.split(".") for old in renamed if "." in old):
            setattr(getattr(module, owner), method, look_up(f"{owner}.{method}"))
        for name, old_names in ARGUMENTS.get(self.name, {}).items():
            setattr(module, name, _taking(old_names.split(), getattr(module, name)))


class _OldPaths(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, *_: object) -> ModuleSpec | None:
        if name in MOVED:
            return ModuleSpec(name, self)
        if (name in RENAMED or name in ARGUMENTS) and (spec := PathFinder.find_spec(name, path)):
            spec.loader = _WithOldNames(name, str(spec.origin))
            return spec
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])


sys.meta_path.insert(0, _OldPaths())
