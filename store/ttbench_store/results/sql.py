"""SQL idioms that the result queries share."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import chain, islice
from typing import Any, TypeVar

from sqlalchemy import (
    ARRAY,
    BigInteger,
    ColumnElement,
    Connection,
    Select,
    SQLColumnExpression,
    Subquery,
    any_,
    cast,
    exc,
    func,
    literal,
    select,
)
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.types import TypeEngine
from typing_extensions import Unpack

from ttbench.models.common import to_utc
from ttbench_store.database import Session, is_sqlite, write_plain
from ttbench_store.schema import Table, UtcTime

T = TypeVar("T")
Columns = Mapping[str, Sequence[Any]]

_MAX_PARAMETERS = 5000  # well within what either database takes in one statement
_FEW_ROWS = 100


def chunks(values: Iterable[T], size: int = _MAX_PARAMETERS) -> Iterator[list[T]]:
    """The values in lists that each fit one `IN`."""
    rest = iter(values)
    while some := list(islice(rest, size)):
        yield some


def unindexed(column: SQLColumnExpression[T]) -> ColumnElement[T]:
    """The column's value, in a form that keeps the planner off the column's own index."""
    return func.coalesce(column, column)


def dictionaries(session: Session, query: Select[Any]) -> list[dict[str, Any]]:
    """The rows, in the form whose fields are quickest to reach."""
    found = session.connection().execute(query)
    names = list(found.keys())
    return [dict(zip(names, row, strict=True)) for row in found.all()]


def tuples(session: Session, query: Select[Unpack[tuple[Any, ...]]]) -> Sequence[Any]:
    """The rows as the driver gives them, with none of the conversions of their columns' types."""
    with session.connection().execute(query) as found:
        return found.cursor.fetchall()


def among(
    session: Session, column: SQLColumnExpression[int], numbers: Iterable[int]
) -> ColumnElement[bool]:
    """`IN` for any count of numbers. As they are one parameter, the statement is prepared once."""
    listed = ",".join(map(str, numbers))
    if is_sqlite(session):
        return column.in_(select(func.json_each(f"[{listed}]").table_valued("value")))
    return column == any_(cast(literal(f"{{{listed}}}"), ARRAY(BigInteger)))


def as_table(
    session: Session, rows: Sequence[Sequence[Any]], **columns: TypeEngine[Any]
) -> Subquery:
    """Rows of ours that a query can read, as one parameter."""
    spell = _sqlite_time if is_sqlite(session) else spell_time
    text = json.dumps(rows, default=spell)
    cells: list[ColumnElement[Any]]
    if is_sqlite(session):
        row = func.json_each(text).table_valued("value").c.value
        cells = [
            func.json_extract(row, f"$[{at}]", type_=t) for at, t in enumerate(columns.values())
        ]
    else:
        row = func.jsonb_array_elements(cast(literal(text), JSONB)).table_valued("value").c.value
        cells = [cast(row.op("->>")(at), t) for at, t in enumerate(columns.values())]
    named = (cell.label(name) for name, cell in zip(columns, cells, strict=True))
    return select(*named).offset(0).subquery()  # the offset has each cell read only once


def insert_columns(session: Session, table: type[Table], columns: Columns) -> None:
    """Insert plain values, with times as `spell_time` gives them, straight through the driver."""
    filled = {name: values for name, values in columns.items() if not _all_null(values)}
    if is_sqlite(session) or len(next(iter(filled.values()))) <= _FEW_ROWS:
        _insert(session, table, filled)
    else:
        rows = zip(*filled.values(), strict=True)
        _copy(session.connection(), f"COPY {_target(table, filled)} FROM STDIN", rows)


def upsert_rows(
    session: Session, table: type[Table], rows: Sequence[Mapping[str, Any]], on_conflict: str
) -> None:
    """The same for whole rows that may be there already. They are written in the order given."""
    if is_sqlite(session):
        _insert(session, table, {key: [row[key] for row in rows] for key in rows[0]}, on_conflict)
        return
    # The driver takes several times as long over parameters, or arrays, as over one text.
    name, text = table.__tablename__, json.dumps(rows, default=lambda data: f"\\x{data.hex()}")
    source = f"SELECT * FROM json_populate_recordset(NULL::{name}, %s)"
    write_plain(session, f"INSERT INTO {name} {source} {on_conflict}", [text])


def spell_time(time: datetime) -> str:
    """The time as text that sorts as times do."""
    return to_utc(time).isoformat(" ", "microseconds")


def as_time(value: datetime | str) -> datetime:
    """A time that `tuples` gave, which SQLite's driver leaves as text."""
    return datetime.fromisoformat(f"{value}+00:00") if isinstance(value, str) else to_utc(value)


def _sqlite_time(time: datetime) -> str:
    return spell_time(time).removesuffix("+00:00")


def _all_null(values: Sequence[Any]) -> bool:
    return values[0] is None and values.count(None) == len(values)


def _target(table: type[Table], columns: Columns) -> str:
    return "{} ({})".format(table.__tablename__, ", ".join(f'"{name}"' for name in columns))


def _insert(session: Session, table: type[Table], columns: Columns, ending: str = "") -> None:
    values = list(columns.values())
    if is_sqlite(session):
        values = [_for_sqlite(table, name, columns[name]) for name in columns]
    start, row = f"INSERT INTO {_target(table, columns)} VALUES", ", ".join(["%s"] * len(values))
    for some in chunks(zip(*values, strict=True), _FEW_ROWS):
        statement = f"{start} {', '.join([f'({row})'] * len(some))} {ending}"
        write_plain(session, statement, list(chain.from_iterable(some)))


def _for_sqlite(table: type[Table], column: str, values: Sequence[Any]) -> Sequence[Any]:
    if isinstance(table.__table__.c[column].type, UtcTime):
        return [time.removesuffix("+00:00") for time in values]  # as SQLAlchemy spells them
    return values


def _copy(connection: Connection, statement: str, rows: Iterable[Sequence[Any]]) -> None:
    driver_error = connection.dialect.loaded_dbapi.Error
    try:
        with connection.connection.cursor().copy(statement) as copy:
            for row in rows:
                copy.write_row(row)
    except driver_error as error:
        raise exc.DBAPIError.instance(statement, None, error, driver_error) from error
