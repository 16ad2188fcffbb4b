"""Storing results."""

from collections import Counter
from collections.abc import Sequence

from sqlalchemy import func, select

from ttbench.models.results import Measurement
from ttbench_store.database import Session, insert, is_sqlite
from ttbench_store.results.packing import Batch, Packer
from ttbench_store.results.sql import insert_columns, upsert_rows
from ttbench_store.tables.results import DocumentRow, ResultLabelRow, ResultRow, SeriesRow

_GROW_SERIES = """ON CONFLICT (id) DO UPDATE SET results = series.results + excluded.results,
last_at = CASE WHEN excluded.last_at > series.last_at THEN excluded.last_at ELSE series.last_at END
"""


def add(session: Session, measurements: Sequence[Measurement]) -> None:
    packer = Packer()
    for measurement in measurements:
        packer.add(measurement)
    store(session, packer.take())


def store(session: Session, batch: Batch) -> None:
    """Shared rows are written in the order of their keys, so that writers cannot deadlock."""
    if documents := [{"digest": d, "body": batch.documents[d]} for d in sorted(batch.documents)]:
        statement = insert(session, DocumentRow).on_conflict_do_nothing()
        session.connection().execute(statement, documents)
    if len(batch):
        ids = _new_ids(session, len(batch))
        insert_columns(session, ResultRow, {"id": ids, **batch.columns})
        _index_labels(session, batch, ids)
        _count_in_series(session, batch)  # last, as other writers wait for these rows


def _new_ids(session: Session, count: int) -> Sequence[int]:
    if is_sqlite(session):  # this transaction is the only writer
        last = session.scalar(select(func.max(ResultRow.id))) or 0
        return range(last + 1, last + 1 + count)
    numbers = select(func.nextval("results_id_seq")).select_from(func.generate_series(1, count))
    return session.connection().scalars(numbers).all()


def _index_labels(session: Session, batch: Batch, ids: Sequence[int]) -> None:
    pairs = {
        digest: [f"{key}={value}" for key, value in labels.items()]
        for digest, labels in batch.labels.items()
    }
    results = zip(batch.columns["labels"], batch.columns["created_at"], ids, strict=True)
    if rows := [(pair, time, number) for key, time, number in results for pair in pairs[key]]:
        columns = zip(("label", "created_at", "result_id"), zip(*rows, strict=True), strict=True)
        insert_columns(session, ResultLabelRow, dict(columns))


def _count_in_series(session: Session, batch: Batch) -> None:
    keys = batch.columns["series"]
    last_at = {
        key: time for time, key in sorted(zip(batch.columns["created_at"], keys, strict=True))
    }
    rows = [
        batch.series[key] | {"results": count, "analysed": 0, "last_at": last_at[key]}
        for key, count in sorted(Counter(keys).items())
    ]
    upsert_rows(session, SeriesRow, rows, _GROW_SERIES)
