"""The control plane's part of a restore. Import it only after `django.setup()`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from django.db import connection, transaction

from apps.common.encryption import encrypted_columns, keys, one_by_one
from cubespec.encryption import UnknownKey
from cubeweb.backups import rows, schema, settling, stored
from cubeweb.backups.archive import Reader
from cubeweb.backups.disk import sync
from cubeweb.backups.journal import Journal
from cubeweb.backups.manifest import ControlPlane
from cubeweb.cli.errors import CommandError
from cubeweb.home import Home


def require_empty_database() -> None:
    if connection.vendor != "sqlite" and connection.introspection.table_names():
        raise CommandError("The database of CUBEWEB_DATABASE_URL already has data. Restore into a new one.")


def _require_keys() -> None:
    own = keys()
    try:
        for table, column in encrypted_columns():
            for value in one_by_one(table.values_list(column, flat=True)):
                own.decrypt(value)
    except UnknownKey as error:
        raise CommandError(f"A secret in the archive cannot be read. {error}") from None


@contextlib.contextmanager
def _drafted(home: Home, journal: Journal) -> Iterator[None]:
    """SQLite cannot migrate within a transaction, so its file is made under another name."""
    draft = home.database.with_suffix(".draft")
    journal.claim(*(Path(f"{draft}{suffix}") for suffix in ("", "-wal", "-shm", "-journal")))
    connection.close()
    connection.settings_dict["NAME"] = draft
    try:
        yield
        with connection.cursor() as cursor:
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # Closing does so too, but hides a failure.
    finally:
        connection.close()
        connection.settings_dict["NAME"] = home.database
    for suffix in ("-wal", "-shm"):  # Those of a database that was removed would be applied to this one.
        Path(f"{home.database}{suffix}").unlink(missing_ok=True)
    draft.rename(home.database)
    sync(home.control)


@contextlib.contextmanager
def loaded(archive: Reader, saved: ControlPlane, home: Home, journal: Journal) -> Iterator[None]:
    """The database appears when the block ends, whole or not at all."""
    apps = schema.models_at(saved.migrations, "archive")
    whole = _drafted(home, journal) if connection.vendor == "sqlite" else transaction.atomic()
    with stored.restored(archive, saved.files), whole:
        schema.migrate(saved.migrations)
        rows.load(archive, apps, saved.tables)
        schema.migrate()
        _require_keys()
        settling.settle(archive.manifest.created_at)
        yield
