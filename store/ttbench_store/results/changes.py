"""Listing changes, and marking them as expected."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Row, delete, func, select, tuple_
from sqlalchemy.orm import aliased

from ttbench.errors import Conflict, Forbidden, NotFound
from ttbench.history.runs import differences
from ttbench.models.filters import ChangeFilter, ResultFilter
from ttbench.models.history import Change, ChangePage, Difference, Mark
from ttbench.models.users import User
from ttbench_store import audit, jobs, users
from ttbench_store.database import Database, Session, now
from ttbench_store.paging import cut_page, read_cursor
from ttbench_store.results import detection
from ttbench_store.results.listing import POSITION, conditions, family
from ttbench_store.results.runs import runs_by_id
from ttbench_store.tables.jobs import JobRow
from ttbench_store.tables.results import ChangeRow, MarkRow, ResultRow

_job = aliased(JobRow)
_newest_mark = select(func.max(MarkRow.id)).correlate(ChangeRow, ResultRow, _job)
_MARK_ID = func.coalesce(
    _newest_mark.where(
        MarkRow.series == ChangeRow.series,
        MarkRow.slower == ChangeRow.slower,
        MarkRow.step_at.between(ChangeRow.near_from, ChangeRow.near_until),
    ).scalar_subquery(),
    _newest_mark.where(
        MarkRow.job_id.in_([_job.id, _job.parent_id]), MarkRow.series.is_(None)
    ).scalar_subquery(),
)
_CHANGES = (
    select(ChangeRow.__table__, _MARK_ID.label("mark_id"))
    .join_from(ChangeRow, ResultRow, ResultRow.id == ChangeRow.result_id)
    .outerjoin(_job, _job.id == ResultRow.job_id)
)


def page(database: Database, wanted: ChangeFilter) -> ChangePage:
    pending = 0 if wanted.cursor else detection.catch_up(database, wanted)
    query = _CHANGES.where(*conditions(wanted))
    if wanted.expected is not None:
        query = query.where(_MARK_ID.is_not(None) if wanted.expected else _MARK_ID.is_(None))
    if wanted.cursor:
        position = read_cursor(wanted.cursor, POSITION)
        query = query.where(tuple_(ChangeRow.created_at, ChangeRow.result_id) < position)
    query = query.order_by(ChangeRow.created_at.desc(), ChangeRow.result_id.desc())
    with database.read() as session:
        rows = session.execute(query.limit(wanted.limit + 1)).all()
        shown, rest = cut_page(rows, wanted.limit, lambda row: (row.created_at, row.result_id))
        return ChangePage(items=_describe(session, shown), next=rest, pending=pending)


def of_series(
    session: Session, series_id: str, since: datetime | None, until: datetime | None
) -> list[Change]:
    query = _CHANGES.where(
        ChangeRow.series == series_id, *conditions(ResultFilter(since=since, until=until))
    )
    rows = session.execute(query.order_by(ChangeRow.created_at, ChangeRow.result_id)).all()
    return _describe(session, rows)


def mark(session: Session, change_id: int, user: User, note: str) -> Change:
    """Mark a change as expected. One that is marked already keeps its mark."""
    change = _find(session, change_id)
    if change.mark_id is None:
        session.add(MarkRow(**_step(change), user=user.name, note=note, created_at=now(session)))
    return _describe(session, [_find(session, change_id)])[0]


def unmark(session: Session, change_id: int, user: User) -> None:
    while row := session.get(MarkRow, _find(session, change_id).mark_id or 0):
        if row.job_id is not None:
            raise Conflict(f"it was marked with all of job {row.job_id}'s changes: unmark the job")
        _withdraw(session, row, user, f"change {change_id}")
        session.delete(row)


def mark_job(session: Session, job_id: int, user: User, note: str) -> Mark:
    """Mark the changes that start at a job, with those that only later results will show."""
    users.require_owner(user, jobs.get(session, job_id).user, f"mark job {job_id}")
    whole = _mark_of_job(session, job_id)
    if whole is None:
        signed = {"job_id": job_id, "user": user.name, "note": note, "created_at": now(session)}
        # Known steps get marks of their own, which follow them if they move to a nearby job.
        known = session.execute(_CHANGES.where(ResultRow.job_id.in_(family(job_id)))).all()
        whole = MarkRow(**signed)
        session.add_all([whole, *(MarkRow(**_step(change), **signed) for change in known)])
    return Mark.model_validate(whole, from_attributes=True)


def unmark_job(session: Session, job_id: int, user: User) -> None:
    users.require_owner(user, jobs.get(session, job_id).user, f"unmark job {job_id}")
    whole = _mark_of_job(session, job_id)
    if whole is None:
        raise NotFound(f"job {job_id} is not marked")
    _withdraw(session, whole, user, f"job {job_id}")
    session.execute(delete(MarkRow).where(MarkRow.job_id == job_id))


def _mark_of_job(session: Session, job_id: int) -> MarkRow | None:
    return session.scalar(select(MarkRow).where(MarkRow.job_id == job_id, MarkRow.series.is_(None)))


def _withdraw(session: Session, row: MarkRow, user: User, subject: str) -> None:
    if not (user.admin or user.name == row.user):
        raise Forbidden(f"only {row.user}, who marked {subject}, or an admin can unmark it")
    audit.record(session, user.name, "change.unmark", subject, marked_by=row.user, note=row.note)


def _step(change: Row[Any]) -> dict[str, Any]:
    return {"series": change.series, "step_at": change.created_at, "slower": change.slower}


def _find(session: Session, change_id: int) -> Row[Any]:
    session.flush()
    change = session.execute(_CHANGES.where(ChangeRow.result_id == change_id)).first()
    if change is None:
        raise NotFound(f"there is no change {change_id}; new results may have moved it")
    return change


def _describe(session: Session, rows: Sequence[Row[Any]]) -> list[Change]:
    if not rows:
        return []
    runs = runs_by_id(session, (key for row in rows for key in (row.result_id, row.previous_id)))
    mark_ids = {row.mark_id for row in rows} - {None}
    marks = {
        row.id: Mark.model_validate(row, from_attributes=True)
        for row in session.scalars(select(MarkRow).where(MarkRow.id.in_(mark_ids)))
    }
    return [
        Change(
            **runs[row.result_id].subject,
            id=row.result_id,
            series=row.series,
            job_id=runs[row.result_id].job_id,
            device=runs[row.result_id].device,
            created_at=row.created_at,
            before=row.before,
            after=row.after,
            ratio=row.after / row.before if row.before else None,
            differences=[
                Difference(field=field, base=base, head=head)
                for field, base, head in differences(runs[row.previous_id], runs[row.result_id])
            ],
            expected=marks.get(row.mark_id),
        )
        for row in rows
    ]
