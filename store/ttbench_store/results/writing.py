"""Storing results."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy
from sqlalchemy import case, func, select

from ttbench.models.results import Measurement
from ttbench_store.database import Session, insert, is_sqlite
from ttbench_store.results.packing import Batch, Packer
from ttbench_store.tables.results import DocumentRow, ResultLabelRow, ResultRow, SeriesRow


def add(session: Session, measurements: Sequence[Measurement]) -> None:
    packer = Packer()
    for measurement in measurements:
        packer.add(measurement)
    store(session, packer.take())


def store(session: Session, batch: Batch) -> None:
    """Shared rows are written in the order of their keys, so that writers cannot deadlock."""
    connection = session.connection()
    if documents := [{"digest": d, "body": batch.documents[d]} for d in sorted(batch.documents)]:
        connection.execute(insert(session, DocumentRow).on_conflict_do_nothing(), documents)
    if not batch.rows:
        return
    labels: list[dict[str, Any]] = []
    for number, row, pairs in zip(
        _new_ids(session, len(batch.rows)), batch.rows, batch.labels, strict=True
    ):
        row["id"] = number
        labels += (
            {"label": p, "created_at": row["created_at"], "result_id": number} for p in pairs
        )
    connection.execute(sqlalchemy.insert(ResultRow), batch.rows)
    if labels:
        connection.execute(sqlalchemy.insert(ResultLabelRow), labels)
    _count_in_series(session, batch)


def _new_ids(session: Session, count: int) -> Sequence[int]:
    if is_sqlite(session):  # this transaction is the only writer
        last = session.scalar(select(func.max(ResultRow.id))) or 0
        return range(last + 1, last + 1 + count)
    numbers = select(func.nextval("results_id_seq")).select_from(func.generate_series(1, count))
    return session.scalars(numbers).all()


def _count_in_series(session: Session, batch: Batch) -> None:
    grown: dict[str, dict[str, Any]] = {}
    for row in batch.rows:
        key, time = row["series"], row["created_at"]
        if key not in grown:
            grown[key] = batch.series[key] | {"results": 0, "analysed": 0, "last_at": time}
        grown[key]["results"] += 1
        grown[key]["last_at"] = max(grown[key]["last_at"], time)
    statement = insert(session, SeriesRow)
    new = statement.excluded
    growth = {
        "results": SeriesRow.results + new.results,
        "last_at": case((new.last_at > SeriesRow.last_at, new.last_at), else_=SeriesRow.last_at),
    }
    session.connection().execute(
        statement.on_conflict_do_update(index_elements=["id"], set_=growth),
        [grown[key] for key in sorted(grown)],
    )
