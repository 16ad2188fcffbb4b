"""The changes that were found in lines."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Row, select, tuple_

from ttbench.errors import NotFound
from ttbench.history.comparison import direction
from ttbench.models.filters import ChangeFilter, PointFilter, ResultFilter
from ttbench.models.history import Change, ChangePage, Explanation
from ttbench.models.users import User
from ttbench_store.database import Database, Session
from ttbench_store.paging import cut_page, read_cursor
from ttbench_store.results import detection, marks
from ttbench_store.results.queries import POSITION, conditions, series_conditions
from ttbench_store.results.runs import runs_by_id
from ttbench_store.results.sql import among
from ttbench_store.tables.results import (
    ChangeRow,
    LineRow,
    MarkRow,
    MetricRow,
    ResultRow,
    SeriesRow,
)
from ttbench_store.tables.schedules import ExplanationRow

_MARKED = select(MarkRow.id).where(MarkRow.change_id == ChangeRow.id).exists()
_CHANGES = (
    select(ChangeRow.__table__, LineRow.series)
    .join_from(ChangeRow, ResultRow, ResultRow.id == ChangeRow.result_id)
    .join(LineRow, LineRow.id == ChangeRow.line)
    .join(SeriesRow, SeriesRow.id == LineRow.series)
)


def page(database: Database, wanted: ChangeFilter) -> ChangePage:
    pending = 0 if wanted.cursor else detection.catch_up(database, wanted)
    query = _CHANGES.where(*_matching(wanted), _MARKED if wanted.expected else ~ChangeRow.vanished)
    if wanted.expected is False:
        query = query.where(~_MARKED)
    if wanted.cursor:
        position = read_cursor(wanted.cursor, POSITION)
        query = query.where(tuple_(ChangeRow.created_at, ChangeRow.id) < position)
    query = query.order_by(ChangeRow.created_at.desc(), ChangeRow.id.desc())
    with database.read() as session:
        rows = session.execute(query.limit(wanted.limit + 1)).all()
        shown, rest = cut_page(rows, wanted.limit, lambda row: (row.created_at, row.id))
        return ChangePage(items=_describe(session, shown), next=rest, pending=pending)


def of_series(session: Session, wanted: PointFilter) -> list[Change]:
    query = _CHANGES.where(*_matching(wanted), ~ChangeRow.vanished)
    if wanted.line:
        query = query.where(ChangeRow.line.in_(wanted.line))
    rows = session.execute(query.order_by(ChangeRow.ordered_at, ChangeRow.id)).all()
    return _describe(session, rows)


def get(session: Session, number: int) -> Change:
    """The change with this id or, failing that, the one that starts at the result with it."""
    by_id = ChangeRow.id == number
    by_result = (ChangeRow.result_id == number) & LineRow.series.startswith("s1-")
    query = _CHANGES.where(
        (by_id & (_MARKED | ~ChangeRow.vanished)) | (by_result & ~ChangeRow.vanished)
    )
    row = session.execute(query.order_by(by_id.desc(), ChangeRow.chip.is_not(None))).first()
    if row is None:
        raise NotFound(f"there is no change {number}; later results may have shown it to be noise")
    return _describe(session, [row])[0]


def where(session: Session, condition: ColumnElement[bool]) -> list[Change]:
    return _describe(
        session, session.execute(_CHANGES.where(condition).order_by(ChangeRow.id)).all()
    )


def mark(session: Session, number: int, user: User, note: str) -> Change:
    marks.mark(session, change_id := get(session, number).id, user, note)
    return get(session, change_id)


def unmark(session: Session, number: int, user: User) -> None:
    marks.unmark(session, get(session, number).id, user)


def _matching(wanted: ResultFilter) -> list[ColumnElement[bool]]:
    return [*series_conditions(wanted), *conditions(wanted)]


def _describe(session: Session, rows: Sequence[Row[Any]]) -> list[Change]:
    if not rows:
        return []
    runs = runs_by_id(session, [(row.result_id, row.series) for row in rows])
    notes = marks.of_changes(session, [row.id for row in rows])
    measured = _with_named_metrics(session, {r.result_id for r in runs.values() if r.is_command})
    explained = _explanations(session, {row.explanation_id for row in rows if row.explanation_id})
    return [
        Change(
            **run.subject,
            **run.line_key._asdict(),
            id=row.id,
            result_id=row.result_id,
            series=row.series,
            line=row.line,
            ordered_at=row.ordered_at,
            scope="line" if row.chip is None else "chip",
            job_id=run.job_id,
            device=run.device,
            created_at=row.created_at,
            before=row.before,
            after=row.after,
            ratio=row.after / row.before if row.before > 0 <= row.after else None,
            verdict=verdict,
            differences=row.causes,
            commit=run.commit,
            commits=row.commits,
            expected=next(iter(notes[row.id]), None),
            marks=notes[row.id],
            vanished=row.vanished,
            advisory=run.is_whole_command and run.result_id in measured,
            explanation=explained.get((row.explanation_id, verdict == "slower")),
        )
        for row in rows
        for run in [runs[row.result_id, row.series]]
        for verdict in [direction(run.subject["better"], rose=row.rose)]
    ]


def _explanations(session: Session, ids: set[int]) -> dict[tuple[int, bool], Explanation]:
    """By id and whether it is of a regression. It says nothing of a change the other way."""
    if not ids:
        return {}
    query = select(ExplanationRow).where(among(session, ExplanationRow.id, ids))
    rows = session.scalars(query.where(ExplanationRow.schedule.is_not(None)))
    return {
        (row.id, row.is_regression): Explanation.model_validate(row, from_attributes=True)
        for row in rows
    }


def _with_named_metrics(session: Session, ids: set[int]) -> set[int]:
    if not ids:
        return ids
    query = select(MetricRow.result_id).where(among(session, MetricRow.result_id, ids))
    return set(session.scalars(query.where(MetricRow.number == 1)))
