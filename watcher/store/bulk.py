"""Reads and writes many rows in one statement, by passing them as one JSON value.

The ORM takes longer to build a row than the database takes to store it. Also, Python's sqlite3 releases the GIL for
every row, and needs 5 ms to get it back whenever another thread is busy.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
from django.db import connection
from django.db.models import Model

Row = dict[str, Any]

FEW_ROWS = 500  # any query plan is fast enough for this many


def fetch(
    model: type[Model], columns: Sequence[str], cluster_id: int, **where: str | Collection[str]
) -> list[list[Any]]:
    """Return the columns of the matching rows. Times are returned as text, which `time_of` parses."""
    listed = ", ".join(map(connection.ops.quote_name, columns))
    rows = f"json_group_array(json_array({listed}))" if _sqlite() else f"json_agg(json_build_array({listed}))::text"
    condition, values = _where(cluster_id, where)
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {rows} FROM {model._meta.db_table} WHERE {condition}", values)
        return msgspec.json.decode(cursor.fetchone()[0] or "[]", type=list[list[Any]])


def delete(model: type[Model], cluster_id: int, uids: Collection[str], **where: str) -> None:
    if uids:
        condition, values = _where(cluster_id, {"uid": uids, **where})
        with connection.cursor() as cursor:
            cursor.execute(f"DELETE FROM {model._meta.db_table} WHERE {condition}", values)


def insert(model: type[Model], rows: Sequence[Row], *, replace: Sequence[str] = ()) -> None:
    """Insert rows that all have the same columns. A row replaces one with the same values in the `replace` columns."""
    if not rows:
        return
    table, names = model._meta.db_table, [connection.ops.quote_name(column) for column in rows[0]]
    if _sqlite():
        values = ", ".join(f"json_extract(value, '$.{column}')" for column in rows[0])
        source = f"{values} FROM json_each(%s) WHERE true"  # SQLite cannot parse ON CONFLICT here without a WHERE
    else:
        source = f"{', '.join(names)} FROM json_populate_recordset(NULL::{table}, %s::json)"
    sql = f"INSERT INTO {table} ({', '.join(names)}) SELECT {source}"
    if replace:
        sql += f" ON CONFLICT ({', '.join(replace)}) DO UPDATE SET " + ", ".join(f"{n} = excluded.{n}" for n in names)
    with connection.cursor() as cursor:
        cursor.execute(sql, [msgspec.json.encode(rows).decode()])


def update_statistics(model: type[Model], cluster_id: int) -> None:
    """Tell PostgreSQL's planner about a new cluster's rows.

    Autovacuum does that only after a tenth of the table has changed. Until then the planner expects the cluster to have
    no rows, and may read all of them for each lookup.
    """
    if not _sqlite() and model._default_manager.filter(cluster_id=cluster_id)[FEW_ROWS:].exists():
        with connection.cursor() as cursor:
            cursor.execute(f"ANALYZE {model._meta.db_table} (cluster_id)")


def row_of(instance: Model) -> Row:
    values = ((field.attname, getattr(instance, field.attname)) for field in instance._meta.concrete_fields)
    return {name: time_text(value) if isinstance(value, datetime) else value for name, value in values}


def time_text(time: datetime | None) -> str | None:
    """Format a time as Django stores it."""
    return str(time.astimezone(UTC).replace(tzinfo=None if _sqlite() else UTC)) if time else None


def time_of(text: str | None) -> datetime | None:
    time = datetime.fromisoformat(text) if text else None
    return time and time.replace(tzinfo=time.tzinfo or UTC)


def _sqlite() -> bool:
    return connection.vendor == "sqlite"


def _where(cluster_id: int, where: dict[str, str | Collection[str]]) -> tuple[str, list[Any]]:
    conditions = ["cluster_id = %s"]
    values: list[Any] = [cluster_id]
    for column, value in where.items():
        if isinstance(value, str):
            test, parameter = "= %s", str(value)
        else:
            many = "SELECT value FROM json_each(%s)" if _sqlite() else "SELECT json_array_elements_text(%s::json)"
            test = f"IN ({many})" if _sqlite() else f"= ANY(ARRAY({many}))"
            parameter = msgspec.json.encode(list(value)).decode()
        conditions.append(f"{connection.ops.quote_name(column)} {test}")
        values.append(parameter)
    return " AND ".join(conditions), values
