"""`cubeweb backup`, step by step."""

import os
from datetime import UTC, datetime
from pathlib import Path

from cubespec.version import VERSION
from cubeweb import configuration
from cubeweb.backups import archive, increments, volumes
from cubeweb.backups.manifest import MEMBERSHIP, SECRET_KEY, Manifest
from cubeweb.cli.errors import CommandError
from cubeweb.home import Home
from cubeweb.local.environment import set_up_django
from cubeweb.local.membership import Membership


def _has_control_plane(home: Home) -> bool:
    if os.environ.get("CUBEWEB_DATABASE_URL", "").strip():
        return not home.membership.exists()
    return home.database.exists()


def back_up(home: Home, path: Path, *, skip_busy: bool, base: Path | None = None) -> Manifest:
    joined = Membership.load(home) if home.membership.exists() else None
    if not (has_control_plane := _has_control_plane(home)) and not joined:
        raise CommandError(
            f"{home.path} holds neither a cluster nor a node. Set CUBEWEB_HOME, or CUBEWEB_DATABASE_URL."
        )
    # The settings would make a new one, and the archive would hold a key that the cluster never had.
    if has_control_plane and not (configuration.secret_key() or (home.control / SECRET_KEY).exists()):
        raise CommandError(
            f"The cluster's secret key is not in {home.path}. Set CUBEWEB_SECRET_KEY, or CUBEWEB_HOME."
        )
    manifest = Manifest(release=VERSION, created_at=datetime.now(UTC))
    with archive.create(path, increments.offered_by(base, path) if base else None) as writer:
        if joined:
            manifest.joined_as = joined.name
            writer.add(MEMBERSHIP, [joined.model_dump_json(indent=2).encode()])
            own = volumes.on_node(home, joined.name)
            volumes.save(writer, home, own, manifest.volumes, skip_busy=skip_busy)
        if has_control_plane:
            set_up_django(home)
            from cubeweb.backups import dumping

            manifest.control_plane = dumping.dump(writer, home, manifest.volumes, skip_busy=skip_busy)
        writer.finish(manifest)
    return manifest
