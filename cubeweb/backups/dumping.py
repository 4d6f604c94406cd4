"""The control plane's part of a backup. Import it only after `django.setup()`."""

import contextlib

from django.apps.registry import Apps
from django.conf import settings

from apps.sandboxes.models import Snapshot
from apps.sandboxes.states import State
from cubeweb.backups import pinning, rows, schema, stored, volumes
from cubeweb.backups.archive import Writer
from cubeweb.backups.manifest import SECRET_KEY, ControlPlane, Volume, Volumes
from cubeweb.cli.errors import CommandError
from cubeweb.home import Home


def _counts(apps: Apps) -> dict[str, int]:
    sandboxes, snapshots = (apps.get_model("sandboxes", it).objects for it in ("Sandbox", "Snapshot"))
    return {
        "paused": sandboxes.exclude(saved_state={}).exclude(state_after_teardown=State.DELETED).count(),
        "running": sandboxes.filter(state__in=(State.RUNNING, State.PAUSING), saved_state={}).count(),
        "snapshots": snapshots.filter(state=Snapshot.State.READY).count(),
    }


def _volumes(apps: Apps, home: Home) -> tuple[list[Volume], list[Volume]]:
    """Those in this home, and those elsewhere. One that no node has made yet is only its row."""
    here: list[Volume] = []
    elsewhere: list[Volume] = []
    bound = apps.get_model("sandboxes", "Volume").objects.filter(deleted=False).exclude(node=None)
    for row in bound.select_related("node", "project"):
        assert row.node
        assert row.project
        volume = Volume(node=row.node.name, id=row.pk, name=f"{row.project.name}/{row.name}")
        if row.used is not None or volumes.path_of(home, volume).exists():
            has_joined = getattr(row.node, "certificate", "")  # Early databases lack the column.
            (here if home.node(volume.node).is_dir() and not has_joined else elsewhere).append(volume)
    return here, elsewhere


def dump(archive: Writer, home: Home, outcome: Volumes, *, skip_busy: bool) -> ControlPlane:
    migrations = schema.applied()
    if not any(app == "sandboxes" for app, _ in migrations):
        raise CommandError("The database holds no cluster, so there is nothing to back up.")
    apps = schema.models_at(migrations, "database")
    pinning.pin(apps, stored.referenced(apps))  # First, or one could go just after the moment.
    with contextlib.ExitStack() as held:
        with rows.one_moment():
            if schema.applied() != migrations:
                raise CommandError("The database is being upgraded. Try again when that is done.")
            held.enter_context(pinning.pinned(apps, files := stored.referenced(apps)))
            counts, (here, outcome.elsewhere) = _counts(apps), _volumes(apps, home)
            tables = rows.dump(archive, apps)
        volumes.save(archive, home, here, outcome, skip_busy=skip_busy)  # Next, since they can change.
        stored.save(archive, apps, files)
    archive.add(SECRET_KEY, [settings.SECRET_KEY.encode(errors="surrogateescape")])
    return ControlPlane(migrations=migrations, tables=tables, files=files, **counts)
