"""`cubeweb restore`, step by step."""

import contextlib
from pathlib import Path

from cubeweb import configuration
from cubeweb.backups import increments, volumes
from cubeweb.backups.archive import Reader
from cubeweb.backups.journal import Journal
from cubeweb.backups.manifest import MEMBERSHIP, SECRET_KEY, Manifest
from cubeweb.cli.errors import CommandError
from cubeweb.home import Home, write_private
from cubeweb.local import claims
from cubeweb.local.environment import set_up_django


def _require_absent(*paths: Path) -> None:
    if present := next((it for it in paths if it.exists()), None):
        raise CommandError(
            f"The home already has data: {present}. Name a new folder with CUBEWEB_HOME, or move that away."
        )


def _prepare_control_plane(reader: Reader, home: Home, journal: Journal) -> None:
    key, given = reader.text(SECRET_KEY), configuration.secret_key()
    if given and given != key:
        raise CommandError("CUBEWEB_SECRET_KEY is not the archive's key, so tokens would break. Unset it.")
    file = home.control / SECRET_KEY
    if file.exists() and not given and home.secret_key() != key:
        _require_absent(file)
    if not file.exists() and not given:
        journal.claim(file)
        write_private(file, key)
    set_up_django(home)


def restore(home: Home, path: Path) -> Manifest:
    with increments.read_whole(path, home.path) as reader, claims.lock_home(home):
        manifest, journal = reader.manifest, Journal(home)
        _require_absent(home.database, home.membership)
        journal.undo()  # Of a restore that was killed.
        _require_absent(*(volumes.path_of(home, it) for it in manifest.volumes.saved))
        with journal.undone_on_failure(), contextlib.ExitStack() as last_steps:
            if manifest.control_plane:
                _prepare_control_plane(reader, home, journal)
                from cubeweb.backups import loading

                loading.require_empty_database()
                last_steps.enter_context(loading.loaded(reader, manifest.control_plane, home, journal))
            membership = reader.text(MEMBERSHIP) if manifest.joined_as else None
            volumes.restore(reader, home, journal)
            journal.close()
            if membership:
                write_private(home.membership, membership)
    return manifest
