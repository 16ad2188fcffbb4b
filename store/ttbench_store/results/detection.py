"""Keeping the table of changes up to date. A series is analysed when someone asks about it."""

import time
from typing import Any

import sqlalchemy
from sqlalchemy import delete, func, select, update

from ttbench.analysis import detect_changes
from ttbench.models.filters import ResultFilter
from ttbench_store.database import Database, Session
from ttbench_store.results.listing import family, in_order, series_conditions
from ttbench_store.results.runs import figure
from ttbench_store.tables.results import ChangeRow, ResultRow, SeriesRow

_BUDGET_S = 2.0
_MAX_SERIES = 2000  # at one go
_DRIFT = 3  # the points by which a step may move, and still be the one that was marked


def catch_up(database: Database, wanted: ResultFilter) -> int:
    """Analyse series that have grown, for a moment at most. Return how many are left."""
    stale = [SeriesRow.analysed < SeriesRow.results, *series_conditions(wanted)]
    if wanted.job_id is not None:
        of_job = select(ResultRow.series).where(ResultRow.job_id.in_(family(wanted.job_id)))
        stale.append(SeriesRow.id.in_(of_job))
    query = select(SeriesRow.id, SeriesRow.results, SeriesRow.fidelity).where(*stale)
    deadline = time.monotonic() + _BUDGET_S
    found = {}
    with database.glance() as session:
        if not (total := session.execute(select(func.count()).where(*stale)).scalar_one()):
            return 0
        for series in session.execute(query.order_by(SeriesRow.id).limit(_MAX_SERIES)).all():
            found[series.id, series.results] = _analyse(session, series.id, series.fidelity)
            if time.monotonic() > deadline:
                break
    if found:
        with database.write() as session:
            # In the order in which writers of results lock series, whatever the collation.
            for series_id, results in sorted(found):
                _replace(session, series_id, results, found[series_id, results])
    return max(total - len(found), 0)


def _analyse(session: Session, series_id: str, fidelity: str) -> list[dict[str, Any]]:
    query = select(ResultRow.id, ResultRow.created_at, ResultRow.time_s, ResultRow.device_cycles)
    query = in_order(session, query, ResultFilter(series=series_id), oldest_first=True)
    points = [
        (number, created_at, value)
        for number, created_at, time_s, cycles in session.connection().execute(query).all()
        if (value := figure(fidelity, time_s, cycles)) is not None
    ]
    steps = detect_changes([value for _, _, value in points])
    rows = []
    for step in steps:
        gap = min(
            (abs(other.index - step.index) for other in steps if other is not step), default=0
        )
        reach = min(_DRIFT, (gap - 1) // 2) if gap else _DRIFT  # never as far as another step's
        near = points[max(step.index - reach, 0) : step.index + reach + 1]
        rows.append(
            {
                "result_id": points[step.index][0],
                "previous_id": points[step.index - 1][0],
                "series": series_id,
                "created_at": points[step.index][1],
                "slower": step.after > step.before,
                "before": step.before,
                "after": step.after,
                "near_from": near[0][1],
                "near_until": near[-1][1],
            }
        )
    return rows


def _replace(session: Session, series_id: str, results: int, rows: list[dict[str, Any]]) -> None:
    connection = session.connection()
    claim = update(SeriesRow).where(SeriesRow.id == series_id, SeriesRow.analysed < results)
    if connection.execute(claim.values(analysed=results)).rowcount:  # else another request has
        connection.execute(delete(ChangeRow).where(ChangeRow.series == series_id))
        if rows:
            connection.execute(sqlalchemy.insert(ChangeRow), rows)
