"""The database's shape at a recorded set of migrations."""

import contextlib
from collections.abc import Collection, Iterator

from django.apps.registry import Apps
from django.core.management.sql import emit_post_migrate_signal
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader

from cubeweb.cli.errors import CommandError

Migrations = Collection[tuple[str, str]]


def applied() -> list[tuple[str, str]]:
    loader = MigrationLoader(connection)
    return sorted(it for it in loader.applied_migrations if it[0] in loader.migrated_apps)


def models_at(migrations: Migrations, whose: str) -> Apps:
    loader = MigrationLoader(None)
    if unknown := sorted(set(migrations) - loader.disk_migrations.keys()):
        raise CommandError(
            f"The {whose} is from a newer CubeWeb: it has {'.'.join(unknown[0])}. Upgrade this one."
        )
    return loader.project_state(list(migrations)).apps


@contextlib.contextmanager
def _checked_at_once() -> Iterator[None]:
    """All of a restore is one transaction, in which PostgreSQL alters no table that has checks pending."""
    if connection.vendor != "postgresql":
        yield
        return
    with connection.cursor() as cursor:
        cursor.execute("SET CONSTRAINTS ALL IMMEDIATE")
        yield
        cursor.execute("SET CONSTRAINTS ALL DEFERRED")


@_checked_at_once()
def migrate(only: Migrations | None = None) -> None:
    executor = MigrationExecutor(connection)
    newest = executor.loader.graph.leaf_nodes()
    plan = executor.migration_plan(newest)
    executor.migrate(newest, [it for it in plan if only is None or (it[0].app_label, it[0].name) in only])
    if only is None:
        emit_post_migrate_signal(0, False, connection.alias)
