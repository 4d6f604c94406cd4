"""Finds and writes many rows in one statement. The ORM spends longer on each row than the database."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pydantic_core
from django.core.exceptions import EmptyResultSet
from django.db import connection, connections
from django.db.models import F, Lookup, Model

Rows = Sequence[Mapping[str, Any]]  # By the fields' attribute names. All have the same.


def _quoted(names: Sequence[str], pattern: str = "{}", between: str = ", ") -> str:
    return between.join(pattern.replace("{}", connection.ops.quote_name(name)) for name in names)


def _as_recordset(model: type[Model]) -> str:
    """PostgreSQL takes the rows as one JSON text, and gives each value its column's type."""
    return f"jsonb_populate_recordset(NULL::{_quoted([model._meta.db_table])}, %s::jsonb)"


def _run(model: type[Model], statement: str, rows: Rows, order: Sequence[str], *more: Any) -> int:
    with (database := connections["default"]).cursor() as cursor:
        if database.vendor == "postgresql":
            cursor.execute(statement, [pydantic_core.to_json(rows).decode(), *more])
        else:
            fields: list[Any] = [model._meta.get_field(name) for name in order]
            values = [
                [*(it.get_db_prep_save(row[it.attname], database) for it in fields), *more] for row in rows
            ]
            cursor.executemany(statement, values)
        return int(cursor.rowcount)


def insert(model: type[Model], rows: Rows, *, replacing: Sequence[str] = ()) -> None:
    """No default is filled in. A row that is alike in the unique columns `replacing` is overwritten."""
    if not rows:
        return
    names = list(rows[0])
    if connection.vendor == "postgresql":
        source = f"SELECT {_quoted(names)} FROM {_as_recordset(model)}"
    else:
        source = f"VALUES ({_quoted(names, '%s')})"
    statement = f"INSERT INTO {_quoted([model._meta.db_table])} ({_quoted(names)}) {source}"
    if replacing:
        rest = [name for name in names if name not in replacing]
        statement += f" ON CONFLICT ({_quoted(replacing)}) DO UPDATE SET {_quoted(rest, '{} = excluded.{}')}"
    _run(model, statement, rows, names)


def update(model: type[Model], rows: Rows, **conditions: Any) -> int:
    """Each row has its `id`. Returns how many met the conditions, and were written."""
    if not rows:
        return 0
    names, table = [name for name in rows[0] if name != "id"], _quoted([model._meta.db_table])
    if connection.vendor == "postgresql":
        change = f"{_quoted(names, '{} = new.{}')} FROM {_as_recordset(model)} new WHERE {table}.id = new.id"
    else:
        change = f"{_quoted(names, '{} = %s')} WHERE id = %s"
    more = _quoted(list(conditions), f" AND {table}.{{}} = %s", "")
    return _run(model, f"UPDATE {table} SET {change}{more}", rows, [*names, "id"], *conditions.values())


class _Among(Lookup[Any]):
    prepare_rhs = False

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, tuple[Any, ...]]:
        column, parameters = self.process_lhs(compiler, connection)
        if not (values := list(self.rhs)):
            raise EmptyResultSet
        if connection.vendor == "postgresql":
            return f"{column} = ANY(%s)", (*parameters, values)
        return f"{column} IN (SELECT value FROM json_each(%s))", (*parameters, json.dumps(values))


def among(field: str, values: Iterable[int | str]) -> Lookup[Any]:
    """Like `in`, for plain numbers or texts. They travel as one parameter."""
    return _Among(F(field), tuple(values))
