"""What mock clusters have said of cases, and the unlisted jobs that asked them."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import delete, select

from ttbench_store.database import Session, insert
from ttbench_store.tables.jobs import AnswerRow, CaseRow, JobRow, LogRow

Answer = dict[str, Any]


def cached(session: Session, keys: Collection[str]) -> dict[str, Answer]:
    query = select(AnswerRow.key, AnswerRow.answer).where(AnswerRow.key.in_(keys))
    return {row.key: row.answer for row in session.execute(query)}


def collect(session: Session, job_id: int, keys: Sequence[str]) -> dict[str, Answer]:
    """Take the answers that a check has so far, cache those that are no errors, and delete it."""
    session.get(JobRow, job_id, with_for_update=True)
    query = select(CaseRow.answer).where(CaseRow.job_id == job_id).order_by(CaseRow.number)
    found = {key: each for key, each in zip(keys, session.scalars(query), strict=True) if each}
    lasting = [{"key": k, "answer": found[k]} for k in sorted(found) if "error" not in found[k]]
    if lasting:
        session.execute(insert(session, AnswerRow).on_conflict_do_nothing(), lasting)
    session.execute(delete(CaseRow).where(CaseRow.job_id == job_id))
    session.execute(delete(LogRow).where(LogRow.job_id == job_id))
    session.execute(delete(JobRow).where(JobRow.id == job_id))
    return found
