"""Storing results."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic_core import to_json
from sqlalchemy import func, select

from ttbench.models.results import Measurement
from ttbench_store.database import Session, insert, is_sqlite
from ttbench_store.results.rows import METRIC_COLUMNS, Batch, Packer
from ttbench_store.results.sql import Columns, insert_columns, upsert_rows
from ttbench_store.tables.results import (
    ChangeRow,
    DocumentRow,
    LineRow,
    MetricRow,
    ResultLabelRow,
    ResultRow,
    SeriesRow,
)

_GROW = """ON CONFLICT (id) DO UPDATE SET {count} = {table}.{count} + excluded.{count}, last_at =
CASE WHEN excluded.last_at > {table}.last_at THEN excluded.last_at ELSE {table}.last_at END"""


def add(session: Session, measurements: Sequence[Measurement]) -> int:
    packer = Packer()
    for measurement in measurements:
        packer.add(measurement)
    return store(session, packer.take())


def store(session: Session, batch: Batch) -> int:
    """Store the batch, and return the bytes of the configurations and labels that were new.

    Shared rows are written in the order of their keys, so that writers cannot deadlock.
    """
    new: Iterable[bytes] = ()
    if documents := [{"digest": d, "body": batch.documents[d]} for d in sorted(batch.documents)]:
        statement = insert(session, DocumentRow).on_conflict_do_nothing()
        new = session.connection().scalars(statement.returning(DocumentRow.digest), documents).all()
    if len(batch):
        columns: dict[str, Sequence[Any]] = {"id": new_ids(session, len(batch)), **batch.columns}
        metrics = _metric_columns(columns, columns.pop("metrics"))
        insert_columns(session, ResultRow, columns)
        insert_columns(session, MetricRow, metrics)
        _index_tags(session, batch, columns)
        _grow(session, batch, metrics)  # last, as other writers wait for these rows
    return sum(len(to_json(batch.documents[digest])) for digest in new)


def new_ids(session: Session, count: int) -> Sequence[int]:
    """Numbers that no result and no change has."""
    if is_sqlite(session):  # this transaction is the only writer
        highest = (select(func.max(table.id)).scalar_subquery() for table in (ResultRow, ChangeRow))
        last = max(each or 0 for each in session.execute(select(*highest)).one())
        return range(last + 1, last + 1 + count)
    numbers = select(func.nextval("results_id_seq")).select_from(func.generate_series(1, count))
    return session.connection().scalars(numbers).all()


def _metric_columns(results: Columns, metrics: Sequence[Sequence[tuple[Any, ...]]]) -> Columns:
    each = zip(results["id"], results["created_at"], results["device"], metrics, strict=True)
    rows = [(number, time, device, *row) for number, time, device, own in each for row in own]
    return _by_column(("result_id", "created_at", "device", *METRIC_COLUMNS), rows)


def _index_tags(session: Session, batch: Batch, results: Columns) -> None:
    each = zip(*(results[name] for name in ("labels", "setup", "created_at", "id")), strict=True)
    rows = [
        (tag, time, number)
        for labels, setup, time, number in each
        for tag in batch.tags[labels] + batch.tags[setup]
    ]
    if rows:
        insert_columns(
            session, ResultLabelRow, _by_column(("label", "created_at", "result_id"), rows)
        )


def _by_column(names: Iterable[str], rows: Iterable[Sequence[Any]]) -> Columns:
    return dict(zip(names, zip(*rows, strict=True), strict=True))


def _grow(session: Session, batch: Batch, metrics: Columns) -> None:
    """Count the new metrics in their series and lines. A retracted one counts in neither."""
    entries = sorted(zip(metrics["created_at"], metrics["series"], strict=True))
    last_at = {series: time for time, series in entries}
    places = zip(metrics["created_at"], metrics["series"], metrics["line"], strict=True)
    counted = sorted(place for place in places if place[2])
    last_at |= {line: time for time, _, line in counted}
    counts = Counter(key for _, series, line in counted for key in (series, line))
    series = [
        batch.series[key] | {"results": counts[key], "last_at": last_at[key]}
        for key in sorted(set(metrics["series"]))
    ]
    upsert_rows(session, SeriesRow, series, _GROW.format(table="series", count="results"))
    lines = [
        line | {"revision": counts[key], "analysed": 0, "last_at": last_at.get(key, when)}
        for key, line in sorted(batch.lines.items())
        if (when := last_at.get(line["series"]))
    ]
    upsert_rows(session, LineRow, lines, _GROW.format(table="lines", count="revision"))
