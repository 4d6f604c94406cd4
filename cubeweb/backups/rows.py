"""Tables as lines of JSON, which any kind of database can load."""

import base64
import contextlib
import datetime
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from django.apps.registry import Apps
from django.core.management.color import no_style
from django.db import DatabaseError, connection, transaction
from django.db.models import Field, JSONField, Model
from django.utils.duration import duration_iso_string

from cubeweb.backups.archive import Damaged, Reader, Writer
from cubeweb.cli.errors import CommandError

BATCH = 200


@contextlib.contextmanager
def one_moment() -> Iterator[None]:
    """Every read sees the same database, and no writer waits."""
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":  # `atomic` would take the lock for writing.
            cursor.execute("BEGIN DEFERRED")
            try:
                yield
            finally:
                connection.rollback()
        else:
            with transaction.atomic():
                cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
                # Within a transaction they are safe behind PgBouncer too, and no table has to fit in memory.
                connection.settings_dict["DISABLE_SERVER_SIDE_CURSORS"] = False
                try:
                    yield
                finally:
                    connection.settings_dict["DISABLE_SERVER_SIDE_CURSORS"] = True


def _models(apps: Apps) -> dict[str, type[Model]]:
    models = apps.get_models(include_auto_created=True)
    return {it._meta.db_table: it for it in models if it._meta.managed and not it._meta.proxy}


def _fields(model: type[Model]) -> dict[str, "Field[Any, Any]"]:
    return {field.column: field for field in model._meta.local_fields if field.column}


def _member(table: str) -> str:
    return f"database/{table}.jsonl"


def _as_text(value: object) -> str:
    """As each field's `to_python` reads it. Django's own encoder would drop microseconds."""
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return duration_iso_string(value)
    return base64.b64encode(value).decode() if isinstance(value, bytes | memoryview) else str(value)


def dump(archive: Writer, apps: Apps) -> dict[str, list[str]]:
    """Returns the columns of each table."""
    tables, encode = {}, json.JSONEncoder(default=_as_text, separators=(",", ":")).encode
    for table, model in _models(apps).items():
        fields = _fields(model)
        rows = model._base_manager.order_by("pk").values_list(*(it.attname for it in fields.values()))
        archive.add(_member(table), (f"{encode(row)}\n".encode() for row in rows.iterator(BATCH)))
        tables[table] = list(fields)
    return tables


def _prepared(field: "Field[Any, Any]", value: object) -> object:
    if value is None and isinstance(field, JSONField) and not field.null:
        return field.get_db_prep_value(None, connection)  # JSON's null, not SQL's.
    return field.get_db_prep_save(field.to_python(value), connection)


def _insert(archive: Reader, table: str, fields: Sequence["Field[Any, Any]"]) -> None:
    """In plain SQL, so that no default and no `auto_now_add` replaces a value."""
    quote = connection.ops.quote_name
    columns, places = ", ".join(quote(str(it.column)) for it in fields), ", ".join(["%s"] * len(fields))
    archive.verify(_member(table))  # Or else damage would show as a complaint of the database's.
    with archive.open(_member(table)) as member, connection.cursor() as cursor:
        rows: Iterator[Any] = (
            [_prepared(*pair) for pair in zip(fields, json.loads(line), strict=True)]
            for line in iter(member.readline, b"")
        )
        try:
            while batch := list(itertools.islice(rows, BATCH)):
                cursor.executemany(f"INSERT INTO {quote(table)} ({columns}) VALUES ({places})", batch)
        except (DatabaseError, ValueError) as error:
            why = str(error).partition("\n")[0]  # The rest may quote the row.
            raise CommandError(f"The database does not take a row of {table}: {why}") from None


def load(archive: Reader, apps: Apps, tables: Mapping[str, Sequence[str]]) -> None:
    models = _models(apps)
    shape = {table: set(_fields(model)) for table, model in models.items()}
    if shape != {table: set(columns) for table, columns in tables.items()}:
        raise Damaged("its tables are not those of its migrations")
    with transaction.atomic(), connection.cursor() as cursor:
        for table, model in models.items():
            cursor.execute(f"DELETE FROM {connection.ops.quote_name(table)}")  # What migrations put there.
            _insert(archive, table, [_fields(model)[column] for column in tables[table]])
        for statement in connection.ops.sequence_reset_sql(no_style(), list(models.values())):
            cursor.execute(statement)
