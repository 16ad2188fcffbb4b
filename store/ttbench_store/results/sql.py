"""SQL idioms that the result queries share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, TypeVar

import sqlalchemy
from sqlalchemy import ColumnElement, Connection, Select, SQLColumnExpression, exc, func

from ttbench_store.database import Session, is_sqlite
from ttbench_store.schema import Table

T = TypeVar("T")

_MAX_PARAMETERS = 5000  # well within what either database takes in one statement
_FEW_ROWS = 100


def chunks(values: Iterable[T]) -> Iterator[list[T]]:
    """The values in lists that each fit one `IN`."""
    rest = iter(values)
    while some := list(islice(rest, _MAX_PARAMETERS)):
        yield some


def unindexed(column: SQLColumnExpression[T]) -> ColumnElement[T]:
    """The column's value, in a form that keeps the planner off the column's own index."""
    return func.coalesce(column, column)


def dictionaries(session: Session, query: Select[Any]) -> list[dict[str, Any]]:
    """The rows, in the form whose fields are quickest to reach."""
    found = session.connection().execute(query)
    names = list(found.keys())
    return [dict(zip(names, row, strict=True)) for row in found.all()]


def insert_columns(
    session: Session, table: type[Table], columns: Mapping[str, Sequence[Any]]
) -> None:
    """Insert plain values and UTC times. For speed, many rows go straight to the driver."""
    connection = session.connection()
    target = "{} ({})".format(table.__tablename__, ", ".join(f'"{name}"' for name in columns))
    if len(next(iter(columns.values()))) <= _FEW_ROWS:
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        connection.execute(sqlalchemy.insert(table), rows)
    elif is_sqlite(session):
        statement = f"INSERT INTO {target} VALUES ({', '.join('?' * len(columns))})"
        values = zip(*map(_for_sqlite, columns.values()), strict=True)
        connection.exec_driver_sql(statement, list(values))
    else:
        _copy(connection, f"COPY {target} FROM STDIN", zip(*columns.values(), strict=True))


def _for_sqlite(column: Sequence[Any]) -> Sequence[Any]:
    if not isinstance(column[0], datetime):
        return column
    # As SQLAlchemy spells them, with no zone.
    texts = {time: time.isoformat(" ", "microseconds")[:26] for time in set(column)}
    return [texts[time] for time in column]


def _copy(connection: Connection, statement: str, rows: Iterable[Sequence[Any]]) -> None:
    driver_error = connection.dialect.loaded_dbapi.Error
    try:
        with connection.connection.cursor().copy(statement) as copy:
            for row in rows:
                copy.write_row(row)
    except driver_error as error:
        raise exc.DBAPIError.instance(statement, None, error, driver_error) from error
