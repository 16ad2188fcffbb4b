"""Marks: people's word that a change is expected. Every note is kept."""

from collections import defaultdict
from collections.abc import Collection

from sqlalchemy import ColumnElement, delete, insert, select
from sqlalchemy.orm import aliased

from ttbench.errors import Conflict, Forbidden, NotFound
from ttbench.models.history import Mark
from ttbench.models.users import User
from ttbench_store.database import Session, now, serialise
from ttbench_store.jobs import service as jobs
from ttbench_store.results.queries import family
from ttbench_store.tables.jobs import JobRow
from ttbench_store.tables.results import ChangeRow, MarkRow, ResultRow
from ttbench_store.users import audit
from ttbench_store.users import service as users

LOCK = "changes"  # held to write changes or marks, so that a new one of each cannot miss the other


def of_changes(session: Session, ids: Collection[int]) -> dict[int | None, list[Mark]]:
    found = defaultdict(list)
    for row in _marks(session, MarkRow.change_id.in_(ids)):
        found[row.change_id].append(Mark.model_validate(row, from_attributes=True))
    return found


def mark(session: Session, change_id: int, user: User, note: str) -> None:
    serialise(session, LOCK)
    _add(session, _marks(session, MarkRow.change_id == change_id), user, note, change_id=change_id)


def unmark(session: Session, change_id: int, user: User) -> None:
    serialise(session, LOCK)
    found = _marks(session, MarkRow.change_id == change_id)
    direct = [row for row in found if row.job_id is None]
    if found and not direct:
        raise Conflict(f"it was marked with all of job {found[0].job_id}'s changes: unmark the job")
    for row in _withdrawn(session, direct, user, f"change {change_id}"):
        session.delete(row)


def mark_job(session: Session, job_id: int, user: User, note: str) -> Mark:
    """Mark the changes that start at a job, with those that only later results will show."""
    users.require_owner(user, jobs.get(session, job_id).user, f"mark job {job_id}")
    serialise(session, LOCK)
    row = _add(session, _of_job(session, job_id), user, note, job_id=job_id)
    _copy(session, ResultRow.job_id.in_(family(job_id)))
    return Mark.model_validate(row, from_attributes=True)


def unmark_job(session: Session, job_id: int, user: User) -> None:
    users.require_owner(user, jobs.get(session, job_id).user, f"unmark job {job_id}")
    serialise(session, LOCK)
    if not (found := _of_job(session, job_id)):
        raise NotFound(f"job {job_id} is not marked")
    authors = {row.user for row in _withdrawn(session, found, user, f"job {job_id}")}
    session.execute(delete(MarkRow).where(MarkRow.job_id == job_id, MarkRow.user.in_(authors)))


def copy_job_marks(session: Session, change_id: int) -> None:
    """Give a change the marks of the job where it starts. They stay with it if it moves."""
    _copy(session, ChangeRow.id == change_id)


def _copy(session: Session, changes: ColumnElement[bool]) -> None:
    copy = aliased(MarkRow)
    has_it = select(copy.id).where(
        copy.change_id == ChangeRow.id,
        copy.job_id == MarkRow.job_id,
        copy.user == MarkRow.user,
        copy.note == MarkRow.note,
    )
    columns = ("job_id", "user", "note", "created_at")
    lacking = (
        select(ChangeRow.id, *MarkRow.__table__.c[columns])
        .join_from(ChangeRow, ResultRow, ResultRow.id == ChangeRow.result_id)
        .join(JobRow, JobRow.id == ResultRow.job_id)
        .join(MarkRow, MarkRow.job_id.in_([JobRow.id, JobRow.parent_id]))
        .where(changes, ~ChangeRow.vanished, MarkRow.change_id.is_(None), ~has_it.exists())
        .order_by(MarkRow.id)
    )
    session.execute(insert(MarkRow).from_select(["change_id", *columns], lacking))


def _marks(session: Session, *conditions: ColumnElement[bool]) -> list[MarkRow]:
    return list(session.scalars(select(MarkRow).where(*conditions).order_by(MarkRow.id)))


def _of_job(session: Session, job_id: int) -> list[MarkRow]:
    return _marks(session, MarkRow.job_id == job_id, MarkRow.change_id.is_(None))


def _add(session: Session, found: list[MarkRow], user: User, note: str, **subject: int) -> MarkRow:
    """A new mark, unless it would say nothing that those found do not."""
    for row in found:
        if not note or (row.user, row.note) == (user.name, note):
            return row
    session.add(new := MarkRow(**subject, user=user.name, note=note, created_at=now(session)))
    session.flush()
    return new


def _withdrawn(session: Session, found: list[MarkRow], user: User, subject: str) -> list[MarkRow]:
    """Those that this user may withdraw: their own or, for an admin, all."""
    own = [row for row in found if user.admin or row.user == user.name]
    if found and not own:
        raise Forbidden(f"only {found[0].user}, who marked {subject}, or an admin can unmark it")
    for row in own:
        details = {"marked_by": row.user, "note": row.note}
        audit.record(session, user.name, "change.unmark", subject, **details)
    return own
